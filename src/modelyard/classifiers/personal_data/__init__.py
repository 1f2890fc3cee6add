"""What the built-in `pii` signal looks for."""
