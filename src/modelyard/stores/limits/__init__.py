"""The counts behind rate limits and limits on concurrency."""
