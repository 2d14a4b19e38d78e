"""Loads and runs users' ONNX models."""
