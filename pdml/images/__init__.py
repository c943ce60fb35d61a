"""Reading images, and the table that lists them."""
