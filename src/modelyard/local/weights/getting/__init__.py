"""Finding models on the hub, and downloading them."""
