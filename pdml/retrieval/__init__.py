"""Exact nearest neighbours, and how good they are."""
