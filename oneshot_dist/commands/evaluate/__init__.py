"""A model's accuracy on labelled shards."""
