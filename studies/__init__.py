"""The comparisons that docs/studies.md and docs/papers.md report."""
