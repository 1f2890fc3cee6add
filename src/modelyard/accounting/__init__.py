"""Keys, budgets, rate limits and prices, and the record of each request."""
