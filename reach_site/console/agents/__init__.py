"""An agent's page: what it can and cannot do, and how to connect it."""
