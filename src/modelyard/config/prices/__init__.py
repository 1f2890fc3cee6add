"""What models cost: the price table, a document's own prices, and the arithmetic."""
