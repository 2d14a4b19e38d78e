"""Reruns the experiments of the one-shot paper and the n-tuple paper on the user's data."""
