"""Defines a face's score with a person: its cosine with their mean feature, less their offset.

Unlike a softmax probability, it means the same for a stranger as for anyone, whoever else is enrolled.
Faces and centres must have unit length.
"""

import torch
from torch import Tensor


def score_matrix(faces: Tensor, centres: Tensor, offsets: Tensor) -> Tensor:
    """Returns the [faces, classes] scores of every face with every class, from one fused product."""
    return torch.addmm(offsets, faces, centres.to(faces.dtype).T, beta=-1)


def paired_scores(faces: Tensor, centres: Tensor, offsets: Tensor) -> Tensor:
    """Returns each face's score with the class in the same row of `centres` and `offsets`."""
    return (faces * centres).sum(1) - offsets
