"""The models that a user has: listing, describing and removing them."""
