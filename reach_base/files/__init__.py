"""Files as plain Python: their references, names and content. `routing.files` stores them."""
