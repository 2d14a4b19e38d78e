"""RESULTS, what `tag` found in each file of a corpus."""
