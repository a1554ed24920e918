"""What happens to a call. Its stages are the folders: `gate`, `execution`, `recovery` and `retention`.

The modules beside them are what the stages share. docs/architecture.md follows one call through them.
"""
