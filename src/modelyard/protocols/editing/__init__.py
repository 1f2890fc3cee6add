"""Changing a request to a backend: `edits` say what changes, and each dialect's `WireEditor` says how."""
