"""The backbones, the losses and the class-sharded head. Everything here takes and returns tensors."""
