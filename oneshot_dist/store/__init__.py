"""The three stored things: shards, model versions and results."""
