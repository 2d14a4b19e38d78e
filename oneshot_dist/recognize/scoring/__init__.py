"""Scores features against a model's people."""
