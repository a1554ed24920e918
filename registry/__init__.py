"""What exists and how to reach it: services, capabilities, credentials, agents, grants and teams."""
