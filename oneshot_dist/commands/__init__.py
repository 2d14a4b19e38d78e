"""The work behind each command. A job starts at its `job.py`."""
