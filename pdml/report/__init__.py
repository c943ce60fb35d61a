"""Figures, and the page that gathers them."""
