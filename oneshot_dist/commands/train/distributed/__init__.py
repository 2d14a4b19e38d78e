"""Starts the training workers, gives them their resources, and follows their progress."""
