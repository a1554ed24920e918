"""Orders tools by how well they fit a request: by shared words, and by meaning where there is a model."""
