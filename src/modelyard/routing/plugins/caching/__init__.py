"""What the `response_cache` plugin is made of."""
