"""llama-swap's config file. `document.py` puts the parts together."""
