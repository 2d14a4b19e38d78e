"""Labelled photos to aligned WebDataset shards."""
