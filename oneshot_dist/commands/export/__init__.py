"""Turns results into the files that other programs read."""
