"""Keeping the gateway running as this user."""
