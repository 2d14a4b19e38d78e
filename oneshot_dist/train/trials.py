"""Gathers the evidence for the threshold. A face whose own class is hidden serves as a stranger."""

import torch
from torch import Tensor

from oneshot_dist.recognize.threshold import TAIL_SCORES, Evidence
from oneshot_dist.store.shards import STRANGER
from oneshot_dist.train.context import Context
from oneshot_dist.train.features import ClassFeatures
from oneshot_dist.train.roster import Roster

_PEOPLE = 1024
_PHOTOS_EACH = 4
_STRANGERS = 4096
_FACES_A_PASS = 256


def gather_evidence(own: ClassFeatures, roster: Roster, context: Context) -> Evidence:
    ranks, device = context.ranks, context.device
    faces, labels = (ranks.gather_uneven(each.to(device)) for each in _trial_faces(own, roster, ranks.size))
    top, moments = faces.new_empty(0), torch.zeros(2, dtype=torch.float64, device=device)
    for chunk in own.chunks():
        centres = own.centres(chunk).to(device)
        classes = torch.arange(chunk.start, chunk.stop, device=device) + own.share.start
        for some, their_labels in zip(faces.split(_FACES_A_PASS), labels.split(_FACES_A_PASS), strict=True):
            scores, is_own = some @ centres.T, their_labels[:, None] == classes
            scores.masked_fill_(is_own, 0)
            moments += torch.stack([scores.sum(), scores.square().sum()])
            top = _highest(torch.cat([top, _highest(scores.masked_fill_(is_own, -torch.inf).flatten())]))
    known = labels != STRANGER
    pairs = len(faces) * roster.classes - int(known.sum())
    same_person = (labels[1:] == labels[:-1]) & known[1:]
    mean, mean_square = (ranks.sum(moments) / max(pairs, 1)).tolist()
    return Evidence(
        top_impostor_scores=_highest(ranks.gather_uneven(top)).cpu(),
        impostor_mean=mean,
        impostor_variance=mean_square - mean**2,
        impostor_pairs=pairs,
        genuine_scores=(faces[1:] * faces[:-1]).sum(1)[same_person].cpu(),
        people=len(labels[known].unique()) + int((~known).sum()),
        classes=roster.classes,
        dims=faces.shape[1],
    )


def _trial_faces(own: ClassFeatures, roster: Roster, workers: int) -> tuple[Tensor, Tensor]:
    """This rank's photos of people whom the embedder has not trained on, person by person."""
    unseen = len(roster.unseen)
    count = min(_PEOPLE, unseen)
    rows = own.held(roster.unseen.start + torch.arange(count) * unseen // max(count, 1))
    exists = torch.arange(_PHOTOS_EACH) < own.photos[rows, None]
    faces = own.features[(own.starts[rows, None] + torch.arange(_PHOTOS_EACH))[exists]]
    labels = (rows + own.share.start)[:, None].expand_as(exists)[exists]
    strangers = own.strangers[: _STRANGERS // workers]
    return torch.cat([faces, strangers]).float(), torch.cat([labels, torch.full((len(strangers),), STRANGER)])


def _highest(scores: Tensor) -> Tensor:
    return scores.topk(min(TAIL_SCORES + 1, len(scores))).values
