"""How work is run: Ray, worker processes, signals, progress and metrics."""
