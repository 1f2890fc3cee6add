"""Sizes as people read them."""


def readable_size(size: float) -> str:
    """Formats bytes in binary units: 1 GB is 2**30."""
    return f"{size / 2**30:.1f} GB" if size >= 2**30 else f"{size / 2**20:.0f} MB"
