"""The losses of both papers, and the baselines that they compare with."""
