"""The `learn` command, which gives a model's people more views from an archive's results."""
