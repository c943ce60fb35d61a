"""What every other package builds on: errors, files, devices and the types of params."""
