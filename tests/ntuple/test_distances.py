import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from oneshot_dist.ntuple import distance_numba, distance_plain

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def draw(queries, classes, vectors, tuples, size):
    generator = torch.Generator().manual_seed(classes)
    shapes = (queries, tuples, size), (classes, vectors, tuples, size)
    return [torch.randint(256, shape, dtype=torch.uint8, generator=generator) for shape in shapes]


def test_plain_version_on_a_case_worked_out_on_paper():
    query = torch.tensor([[[0, 10], [200, 255]]], dtype=torch.uint8)
    stored = torch.tensor([[[[1, 12], [0, 0]], [[90, 90], [205, 251]]]], dtype=torch.uint8)
    assert distance_plain.tuple_distances(query, stored).tolist() == [[(1 + 2) + (5 + 4)]]


@given(
    st.integers(1, 9),
    st.integers(1, 300),
    st.integers(1, 6),
    st.integers(1, 20),
    st.sampled_from([1, 3, 4, 4, 9]),
)
def test_numba_kernel(queries, classes, vectors, tuples, size):
    asked, stored = draw(queries, classes, vectors, tuples, size)
    found = distance_numba.tuple_distances(asked, distance_numba.pack(stored), classes)
    assert torch.equal(found, distance_plain.tuple_distances(asked, stored))


def test_numba_kernel_at_the_largest_distance():
    asked, stored = (
        torch.zeros(1, 3, 256, dtype=torch.uint8),
        torch.full((1, 2, 3, 256), 255, dtype=torch.uint8),
    )
    assert distance_numba.tuple_distances(asked, distance_numba.pack(stored), 1).item() == 3 * 256 * 255


@pytest.mark.parametrize("shape", [(1, 1, 1, 1, 1), (33, 130, 5, 7, 4), (5, 257, 2, 3, 3), (70, 9, 3, 2, 9)])
def test_triton_kernel(shape):
    kernel = pytest.importorskip("oneshot_dist.ntuple.distance_triton")
    asked, stored = draw(*shape)
    found = kernel.tuple_distances(asked.to(DEVICE), kernel.pack(stored.to(DEVICE)), len(stored))
    assert torch.equal(found.cpu(), distance_plain.tuple_distances(asked, stored))
