"""The `tag` command, which turns a corpus of photos into a table of scored faces."""
