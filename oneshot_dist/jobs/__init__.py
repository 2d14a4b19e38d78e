"""Running a spec."""
