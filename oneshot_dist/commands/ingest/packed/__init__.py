"""Turns crops that are already packed, as RecordIO or WebDataset, into shuffled shards."""
