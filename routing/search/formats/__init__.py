"""Tools as each model provider wants them."""
