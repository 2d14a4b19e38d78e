"""A loaded model: embed faces, score them, and decide when a score names someone."""
