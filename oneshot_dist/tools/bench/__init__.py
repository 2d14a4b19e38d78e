"""The benchmarks. Each times a part of the product and a baseline in the same run."""
