"""The sections that describe provider models."""
