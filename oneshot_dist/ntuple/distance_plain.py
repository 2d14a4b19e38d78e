"""The continuous n-tuple rule, done plainly: the contract that the compiled kernels share."""

from torch import Tensor


def tuple_distances(queries: Tensor, stored: Tensor) -> Tensor:
    """For each query and class, the sum over tuples of the least Manhattan distance to a stored vector.

    Bytes in: `queries` is [queries, tuples, n] and `stored` is [classes, vectors, tuples, n].
    int32 [queries, classes] out.
    """
    differences = queries[:, None, None].int() - stored[None].int()
    return differences.abs().sum(-1).amin(2).sum(-1).int()
