"""The `calibrate` command, which fits a model's threshold again on a labelled sample."""
