"""Features of made-up people, for tests that need more faces than any photo set has."""

import numpy as np


def synthetic_faces(counts, dims, cosine, seed):
    """Returns shuffled unit vectors and their people. Two faces of one person have about this cosine."""
    chance = np.random.default_rng(seed)
    people = chance.permutation(np.repeat(np.arange(len(counts)), counts))
    vectors = chance.standard_normal((len(people), dims), np.float32)
    vectors *= (1 / cosine - 1) ** 0.5
    vectors += chance.standard_normal((len(counts), dims), np.float32)[people]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors, people
