"""The continuous n-tuple classifier and its kernels."""
