"""Decoding, detection and alignment, shared by every stage so that preprocessing cannot drift."""
