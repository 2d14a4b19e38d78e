"""Fits a model's threshold again after its people have changed."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from oneshot_dist.formats.model.classes import CHUNK_ROWS
from oneshot_dist.formats.model.threshold import Threshold
from oneshot_dist.formats.model.version import Model
from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.ntuple.classifier import dequantize
from oneshot_dist.recognize.calibration.score_stats import TRIAL_PEOPLE, ScoreStats
from oneshot_dist.recognize.calibration.threshold import ENOUGH_GENUINE, fit_threshold
from oneshot_dist.recognize.enrolment.class_rows import Cohort
from oneshot_dist.recognize.enrolment.person_features import unit_vectors
from oneshot_dist.recognize.scoring.scores import paired_scores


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
        genuine = stats.photo_pairs()
        if len(genuine) < ENOUGH_GENUINE and model.manifest.learnt:
            genuine = torch.cat([genuine, _photos_against_views(model)])
        fresh = stats.evidence(genuine, Ranks())
        # With fewer people than this, training also had strangers, so its evidence is kept.
        if fresh.people >= 0.9 * (evidence.people - departed):
            evidence = fresh
    return fit_threshold(evidence, model.manifest.threshold.goal, int(active_people.sum()))


def _photos_against_views(model: Model) -> Tensor:
    """Returns the score of each person's labelled photos with the mean of their views alone.

    People with one photo have no other genuine scores. These run a little high, since the views were chosen
    for being like the photos, but the threshold depends only weakly on them.
    """
    views = model.views()
    if not len(views := views.filter(views["vector"].is_valid())):
        return torch.zeros(0)
    rows, owners = np.unique(views["row"], return_inverse=True)
    sums = torch.zeros(len(rows), model.manifest.dims).index_add_(
        0, torch.tensor(owners), unit_vectors(views["vector"])
    )
    labelled, offsets = model.without_views().centres(rows), model.centres_and_offsets(rows)[1]
    return paired_scores(torch.from_numpy(labelled), normalize(sums), torch.from_numpy(offsets))
