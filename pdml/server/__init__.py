"""`pdml serve`: a gallery over HTTP, with a page."""
