"""MODEL, the numbered versions that `train` and `people` write."""
