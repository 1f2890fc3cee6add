"""Running engines: starting, watching, sharing and stopping them."""
