"""`bench ntuple`: each query's best class, by our kernel and by NumPy, each on one core or the GPU."""

import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from oneshot_dist.ntuple.classifier import TupleTable, draw_positions, quantize
from oneshot_dist.ntuple.rule import Rule
from oneshot_dist.tools.bench.measure import describe, pick_device

_NUMPY_QUERIES = 4
_NUMPY_CLASSES = 128  # in each pass, so that the pass stays in the cache


def compare(classes: int, vectors: int, tuples: int, dims: int, device: str) -> dict[str, Any]:
    place = pick_device(device)
    count = 16_384 if place.type == "cuda" else 256
    torch.manual_seed(0)
    torch.set_num_threads(1)
    people, positions = torch.randn(classes, 1, dims), draw_positions(dims, tuples, 4, 0)
    stored = quantize(normalize(people + 0.7 * torch.randn(classes, vectors, dims), dim=-1))
    queries = quantize(
        normalize(people[torch.randint(classes, (count,)), 0] + 0.7 * torch.randn(count, dims))
    )
    on_device, baselines = queries.to(place), torch.ones(classes, device=place)

    def ours(rule: Rule) -> tuple[float, np.ndarray]:
        table = TupleTable(stored.to(place), positions, rule)
        batches = on_device.split(2048)
        return _timed(lambda: torch.cat([table.best(batch, baselines)[1] for batch in batches]).cpu().numpy())

    (speed, answers), (best_first, same_answers) = ours(Rule()), ours(Rule(best_first=True))
    few, kept = queries[:_NUMPY_QUERIES, positions].numpy(), stored[..., positions].numpy()
    baseline, expected = _timed(_numpy_search(few, kept))
    assert (answers == same_answers).all() and (answers[:_NUMPY_QUERIES] == expected).all()
    return {
        "unit": "queries a second",
        "ours": round(speed, 1),
        "baseline": round(baseline, 1),
        "ratio": round(speed / baseline, 1),
        "best_first": round(best_first, 1),
        "against": "NumPy",
        "device": describe(place),
        "classes": classes,
    }


def _numpy_search(queries: np.ndarray, stored: np.ndarray) -> Callable[[], np.ndarray]:
    """Returns the baseline's search.

    It broadcasts in 16 bits with the tuples along the last axis, which is NumPy's fastest layout.
    """
    query_values = queries.swapaxes(1, 2).astype(np.int16, order="C")
    passes = np.array_split(
        stored.swapaxes(2, 3).astype(np.int16, order="C"), -(-len(stored) // _NUMPY_CLASSES)
    )

    def best(query: np.ndarray) -> np.intp:
        return np.concatenate(
            [np.abs(block - query).sum(2, np.int16).min(1).sum(1) for block in passes]
        ).argmin()

    return lambda: np.array([best(query) for query in query_values])


def _timed(search: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    """Returns the queries a second of the fastest of three runs, and the answers."""
    answers = search()
    return len(answers) / min(timeit.repeat(search, repeat=3, number=1)), answers
