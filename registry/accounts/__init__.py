"""What a person's login rests on besides the password: its generation, a second factor, and a provider's identity."""
