"""How far to trust a match."""
