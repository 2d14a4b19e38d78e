"""Stores this rank's class rows, and scores faces against them to gather evidence for the threshold."""

import numpy as np
import torch
from torch import Tensor

from oneshot_dist.commands.train.distributed.context import Context
from oneshot_dist.commands.train.phases.checkpointer import require_finite
from oneshot_dist.commands.train.plan import Plan
from oneshot_dist.commands.train.stored_settings import classifier_choice, ntuple_shape
from oneshot_dist.formats.model.classes import Chunk
from oneshot_dist.formats.model.scoring import Scoring
from oneshot_dist.formats.model.threshold import Evidence
from oneshot_dist.ntuple.classifier import draw_positions
from oneshot_dist.recognize.calibration.score_stats import TRIAL_PEOPLE, ScoreStats
from oneshot_dist.recognize.enrolment.class_features import ClassFeatures
from oneshot_dist.recognize.enrolment.class_rows import Cohort, class_arrays


def store_classes(
    embeddings: ClassFeatures, weights: Tensor, weight_norm: float | None, plan: Plan, context: Context
) -> tuple[list[Chunk], Scoring, Evidence]:
    """Writes this rank's classes, and returns their chunks, the scoring settings and the evidence."""
    spec, class_layout, ranks, device = plan.spec, plan.class_layout, context.ranks, context.device
    members = Cohort.rows(class_layout.classes)
    centres = embeddings.centres(embeddings.held(members))
    cohort = Cohort(members.to(device), ranks.gather_uneven(centres.to(device)))
    positions = draw_positions(plan.dims, spec.ntuple.tuples, spec.ntuple.tuple_size, spec.seed)
    scoring = Scoring(
        classifier=classifier_choice(spec.classifier),
        ntuple=ntuple_shape(spec.ntuple),
        tuple_positions=positions.tolist(),
        feature_length=spec.phase_two.feature_length,
        weight_norm=weight_norm or 1,
        cohort_classes=class_layout.classes,
        **cohort.statistics(),
    )
    trial_classes = class_layout.unseen.start + Cohort.rows(len(class_layout.unseen), TRIAL_PEOPLE)
    score_stats, chunks = ScoreStats.from_gallery(embeddings, trial_classes, ranks, device), []
    for rows in embeddings.chunks():
        require_finite({"weights": weights[rows]}, "the end of phase two")
        first = embeddings.share.start + rows.start
        arrays = class_arrays(embeddings, rows, weights[rows], cohort, scoring)
        score_stats.update(first + np.arange(len(arrays.centres)), arrays.centres, arrays.offsets)
        chunks.append(Chunk.write(plan.root, plan.folder, first, arrays))
    return chunks, scoring, score_stats.evidence(score_stats.photo_pairs(), ranks)


def mean_norms(weights: Tensor, plan: Plan, context: Context) -> dict[str, float | None]:
    """Returns the mean norm of the base and the low-shot weights. The UP loss should bring them together."""
    base, low_shot = plan.class_layout.base, plan.class_layout.classes - plan.class_layout.base
    split = max(0, base - context.ranks.share(base + low_shot).start)
    norms = weights.norm(dim=1)
    sums = context.ranks.sum(torch.stack([norms[:split].sum(), norms[split:].sum()])).tolist()
    return {"base": sums[0] / base if base else None, "low_shot": sums[1] / low_shot if low_shot else None}
