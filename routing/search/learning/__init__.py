"""What is learned from agents' searches, so that owners can make their tools easier to find."""
