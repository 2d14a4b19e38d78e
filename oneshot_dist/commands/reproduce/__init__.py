"""The two papers' experiments, on the data at hand."""
