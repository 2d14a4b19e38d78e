"""Reads the names, captions and dates that photos and their sidecars hold, and edits XMP."""
