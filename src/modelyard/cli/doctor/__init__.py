"""`modelyard doctor`."""

from modelyard.cli.doctor.command import app

__all__ = ["app"]
