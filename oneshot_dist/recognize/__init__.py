"""Runs a loaded model: embeds faces, scores them against its people, and enrols new people."""
