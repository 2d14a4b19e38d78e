"""Finds, aligns and measures faces. Every command shares this, so preprocessing cannot drift."""
