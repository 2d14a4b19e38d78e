"""Fits a model's threshold again after its people have changed."""

import numpy as np
import torch

from oneshot_dist.formats.model.classes import CHUNK_ROWS
from oneshot_dist.formats.model.threshold import Threshold
from oneshot_dist.formats.model.version import Model
from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.ntuple.classifier import dequantize
from oneshot_dist.recognize.calibration.score_stats import TRIAL_PEOPLE, ScoreStats
from oneshot_dist.recognize.calibration.threshold import fit_threshold
from oneshot_dist.recognize.enrolment.class_rows import Cohort


def refitted_threshold(model: Model, departed: int = 0) -> Threshold:
    """Fits the threshold for the new number of people, gathering a small gallery's evidence again.

    `departed` is the number of people who have left since the evidence was gathered.
    """
    evidence, active_people = model.manifest.threshold.evidence, model.is_active
    if not evidence.from_sample and model.classes <= CHUNK_ROWS:
        chunks = model.manifest.chunks
        photo_files = (chunk.read_file(model.root, "photos") for chunk in chunks)
        vectors, counts = map(np.concatenate, zip(*photo_files, strict=True))
        unseen = np.flatnonzero(active_people & ~model.people(["seen"])["seen"].to_numpy())
        owners = np.repeat(np.arange(model.classes), counts)
        tried = np.isin(owners, unseen[Cohort.rows(len(unseen), TRIAL_PEOPLE)])
        stats = ScoreStats(dequantize(torch.tensor(vectors[tried])), torch.tensor(owners[tried]))
        for chunk in chunks:
            stats.update(*model.active_centres(chunk))
        fresh = stats.evidence(stats.photo_pairs(), Ranks())
        # With fewer people than this, training also had strangers, so its evidence is kept.
        if fresh.people >= 0.9 * (evidence.people - departed):
            evidence = fresh
    return fit_threshold(evidence, model.manifest.threshold.goal, int(active_people.sum()))
