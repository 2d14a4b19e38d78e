"""Holds what the workers compute: the two training phases and the steps around them."""
