"""The `evaluate` command, which measures a model's accuracy on labelled shards."""
