"""Backbones, losses and the class-sharded head. Tensors in, tensors out."""
