"""Commands that get, list, load, tune and share local models."""
