"""Signals, decisions and selection: from a request to ranked models."""
