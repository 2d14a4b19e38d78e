"""`oneshot people add`: enrols people from photos, with no training."""
