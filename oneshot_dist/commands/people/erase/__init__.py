"""`oneshot people erase`: removes a person from everything that was stored."""
