"""Exact nearest neighbours, how good they are, and how far to trust them."""
