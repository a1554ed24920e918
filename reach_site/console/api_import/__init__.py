"""The pages that import an API description: upload it, preview it, and choose its operations."""
