"""A model's threshold, fitted again on a labelled sample."""
