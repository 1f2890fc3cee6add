"""The signals that need a model."""
