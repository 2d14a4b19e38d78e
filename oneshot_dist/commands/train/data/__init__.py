"""Feeds samples from the shards to the training workers."""
