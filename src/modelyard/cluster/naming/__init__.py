"""Which machines hold which models, and under which public IDs."""
