"""Commands for keys, teams, usage and the audit log."""
