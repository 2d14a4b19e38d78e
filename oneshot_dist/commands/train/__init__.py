"""Trains a new version of a model from shards, on Ray Train."""
