"""Merges a document's models with the catalog, to give the specs that requests use."""
