"""Keeping a model alive between trainings: its people, its versions, and review."""
