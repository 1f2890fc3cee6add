"""Control routes that show decisions, and where requests go or went."""
