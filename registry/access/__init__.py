"""People and their rights in the console, and the API keys of people and agents."""
