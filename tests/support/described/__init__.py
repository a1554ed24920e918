"""Generates a tool's arguments, and judges a recorded request by the API's description alone.

No judge uses the product's readers. Each is made from a file's bytes, and has the same methods as `OpenApi`.
"""
