"""The papers' studies, on two small sets of photographs. docs/studies.md has the findings."""
