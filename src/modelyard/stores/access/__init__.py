"""Keys and teams: their terms, their spending, and the audit log."""
