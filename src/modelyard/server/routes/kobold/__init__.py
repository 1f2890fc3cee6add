"""The Kobold API."""
