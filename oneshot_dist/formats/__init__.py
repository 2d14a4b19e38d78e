"""The things that the product stores: shards, models, checkpoints and results."""
