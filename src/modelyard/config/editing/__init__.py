"""Edits a document in place, changing only the lines concerned and showing no secret."""
