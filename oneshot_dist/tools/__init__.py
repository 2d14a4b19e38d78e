"""Programs that exercise the product: the benchmarks and the demo."""
