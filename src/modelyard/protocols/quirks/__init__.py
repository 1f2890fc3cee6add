"""What particular backends and models refuse, and how a request is adapted to them."""
