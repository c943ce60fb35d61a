"""Why two images are as far apart as they are."""
