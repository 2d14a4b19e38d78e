"""The plain version of the continuous n-tuple rule. The compiled kernels must match it."""

from torch import Tensor


def tuple_distances(queries: Tensor, stored: Tensor, euclidean: bool = False) -> Tensor:
    """Returns, for each query and class, the sum over tuples of the least distance to a stored vector.

    `queries` is [queries, tuples, n] bytes and `stored` is [classes, vectors, tuples, n] bytes. The result is
    float32 [queries, classes].
    """
    differences = queries[:, None, None].double() - stored[None].double()
    return differences.norm(2 if euclidean else 1, dim=-1).amin(2).sum(-1).float()
