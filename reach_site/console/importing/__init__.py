"""The pages that import an API description: upload, preview, choose."""
