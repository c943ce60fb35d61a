"""Dividing images into training, validation and test, so that no score is too good."""
