"""SHARDS, the aligned crops that `ingest` writes and `train` reads."""
