"""The YuNet face detector: geometry that is shared, and a network for the CPU and for the GPU."""
