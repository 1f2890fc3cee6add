"""A model's replicas: their health, and which one gets the next request."""
