"""The comparisons that docs/studies.md, docs/results.md and docs/papers.md report."""
