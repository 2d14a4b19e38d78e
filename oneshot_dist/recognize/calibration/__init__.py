"""Measures how scores are distributed, and fits the threshold for naming."""
