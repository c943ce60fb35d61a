"""Your own losses and backbones. Git sees the Python files here, and an edit to one retrains."""
