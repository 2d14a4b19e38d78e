"""Crops that are already packed, as RecordIO or WebDataset, to shuffled shards."""
