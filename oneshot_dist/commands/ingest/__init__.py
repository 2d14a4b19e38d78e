"""`oneshot ingest`: turns labelled photos into WebDataset shards of aligned crops."""
