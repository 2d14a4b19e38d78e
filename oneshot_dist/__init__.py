"""Learn to name people, some from a single photo, and tag media archives with them."""
