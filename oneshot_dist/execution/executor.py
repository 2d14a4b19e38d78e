"""Runs a job's work with Ray Data, or on this machine if the job is small."""

from oneshot_dist.execution.tasks import map_tasks

__all__ = ["map_tasks"]
