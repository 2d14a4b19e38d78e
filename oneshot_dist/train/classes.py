"""Builds this rank's part of the n-tuple classifier, and stores it with the MLR's rows."""

import torch
from torch import Tensor

from oneshot_dist.ntuple.classifier import TupleTable, cohort_rows, quantize
from oneshot_dist.store.model import Chunk, ClassArrays
from oneshot_dist.train.checkpointer import require_finite
from oneshot_dist.train.context import Context
from oneshot_dist.train.features import ClassFeatures
from oneshot_dist.train.plan import Plan


def store_classes(
    own: ClassFeatures, weights: Tensor, positions: Tensor, plan: Plan, context: Context
) -> list[Chunk]:
    device = context.device
    cohort_classes = cohort_rows(plan.roster.classes)
    cohort = context.ranks.gather_uneven(quantize(own.spread(own.held(cohort_classes), 1)[:, 0]).to(device))
    chunks = []
    for rows in own.chunks():
        first = own.share.start + rows.start
        vectors = quantize(own.spread(rows, plan.spec.ntuple.vectors).to(device))
        require_finite({"weights": weights[rows]}, "the end of phase two")
        baselines = TupleTable(vectors, positions).baselines(cohort, cohort_classes.to(device) - first)
        arrays = (
            each.cpu().numpy() for each in (weights[rows], own.centres(rows).half(), vectors, baselines)
        )
        chunks.append(Chunk.write(plan.root, plan.folder, first, ClassArrays(*arrays)))
    return chunks


def mean_norms(weights: Tensor, plan: Plan, context: Context) -> dict[str, float | None]:
    """Of the base and the low-shot rows; UP should bring them together."""
    roster = plan.roster
    split = max(0, roster.base - context.ranks.share(roster.classes).start)
    norms = weights.norm(dim=1)
    sums = context.ranks.sum(torch.stack([norms[:split].sum(), norms[split:].sum()])).tolist()
    counts = {"base": roster.base, "low_shot": roster.classes - roster.base}
    return {
        group: total / count if count else None
        for (group, count), total in zip(counts.items(), sums, strict=True)
    }
