"""Lays the catalog under a document's models, to give the specs that requests use."""
