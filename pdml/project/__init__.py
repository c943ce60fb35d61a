"""A project: its params, its pipeline and its experiments."""
