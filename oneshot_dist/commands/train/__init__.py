"""Shards to a model version, on Ray Train."""
