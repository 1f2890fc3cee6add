"""The HTTP/1.1 client that reaches backends."""
