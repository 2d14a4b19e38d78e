"""Runs YuNet on a CPU, in kernels that keep its large, thin layers in the cache."""
