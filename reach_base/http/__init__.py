"""Outbound HTTP/1.1 that ends by a deadline, keeps the address rule and knows whether a request left."""
