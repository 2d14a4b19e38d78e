"""Turns people's features into a model's class rows."""
