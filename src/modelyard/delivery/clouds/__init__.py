"""Backends in a cloud, whose requests carry credentials that expire."""
