"""A corpus of photos to a table of scored faces."""
