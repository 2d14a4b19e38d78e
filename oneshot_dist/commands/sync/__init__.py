"""`oneshot people sync`: makes a model from labelled photos, and keeps it in step with them."""
