"""The commands that maintain a model between trainings: its people, its versions, and review."""
