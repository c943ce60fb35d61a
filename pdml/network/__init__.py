"""One network of L ≥ 1 levels, the distance that it defines, and its format on disk."""
