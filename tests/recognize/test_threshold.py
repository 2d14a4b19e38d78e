import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

from oneshot_dist.commands.train.stored_settings import naming_goal
from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.recognize.calibration.score_stats import ScoreStats
from oneshot_dist.recognize.calibration.threshold import fit_threshold
from oneshot_dist.spec.train import ThresholdSpec

DIMS = 128
# As with real embedders, some directions vary more than others, and all faces share one.
SPREAD, SHARED = torch.linspace(1.6, 0.2, DIMS), 0.2 * torch.ones(DIMS)


def photos_of(people, count, noise=0.6):
    return normalize(people[:, None] + noise * SPREAD * torch.randn(len(people), count, DIMS), dim=-1)


def new_people(count):
    return SHARED + SPREAD * torch.randn(count, DIMS)


def fitted(photos, trained=0, **wanted):
    people, count, _ = photos.shape
    centres = normalize(photos.mean(1))
    trials = ScoreStats(
        photos[trained:].flatten(0, 1), torch.arange(trained, people).repeat_interleave(count)
    )
    trials.update(np.arange(people), centres.numpy(), np.zeros(people))
    return fit_threshold(
        trials.evidence(trials.photo_pairs(), Ranks()), naming_goal(ThresholdSpec(**wanted)), people
    ), centres


@pytest.mark.parametrize(("people", "count"), [(10, 3), (20, 1), (100, 4), (500, 1)])
def test_precision_among_new_strangers_is_what_was_asked(people, count):
    torch.manual_seed(people)
    strangers, recalls, false_rates = photos_of(new_people(20_000), 1)[:, 0], [], []
    for _ in range(10):
        enrolled = new_people(people)
        threshold, centres = fitted(photos_of(enrolled, count))
        recalls.append(((photos_of(enrolled, 1)[:, 0] * centres).sum(1) >= threshold.value).float().mean())
        false_rates.append(((strangers @ centres.T).amax(1) >= threshold.value).float().mean())
    recall, false_rate = np.mean(recalls), np.mean(false_rates)
    assert 0.1 * recall / (0.1 * recall + 0.9 * false_rate) >= 0.99
    assert recall > 0.8


def test_it_rises_with_the_precision_and_the_share_of_strangers():
    torch.manual_seed(0)
    photos = photos_of(new_people(100), 3)
    values = [fitted(photos, **wanted)[0].value for wanted in ({"strangers": 0.5}, {}, {"precision": 0.999})]
    assert values[0] < values[1] < values[2]


def test_it_follows_the_size_of_the_gallery_and_the_confidence_with_a_band_below():
    torch.manual_seed(0)
    usual, _ = fitted(photos_of(new_people(300), 3))
    assert usual.review < fitted(photos_of(new_people(300), 3), confidence=0.5)[0].value < usual.value
    grown = fit_threshold(usual.evidence, usual.goal, 10_000)
    strangers, centres = (photos_of(new_people(count), 1)[:, 0] for count in (10_000, 10_000))
    best = (strangers @ centres.T).amax(1)
    assert (best >= grown.value).float().mean() < 0.001 < (best >= usual.value).float().mean()


def test_the_bound_holds_about_as_often_as_its_confidence_says():
    torch.manual_seed(1)
    strangers, held = photos_of(new_people(40_000), 1)[:, 0], []
    for _ in range(20):
        threshold, centres = fitted(photos_of(new_people(60), 2, noise=0.4), strangers=0.5, precision=0.98)
        held.append(((strangers @ centres.T).amax(1) >= threshold.value).float().mean() <= 0.02)
    assert sum(held) >= 18


def test_thin_or_bad_evidence_names_nobody_and_says_why():
    torch.manual_seed(0)
    for photos, trained, cause in [
        (photos_of(new_people(1), 1), 0, "about 2 more people"),
        (photos_of(new_people(50), 5), 48, "about 1 more people"),
        (photos_of(5 + new_people(50), 4, noise=9), 0, "the embedder is weak"),
    ]:
        threshold, _ = fitted(photos, trained)
        assert threshold.value is None and cause in threshold.basis
    assert fitted(photos_of(new_people(1), 1), value=0.5)[0].value == 0.5


def test_it_holds_when_faces_use_only_some_of_the_dimensions():
    torch.manual_seed(0)
    strangers, false_rates = normalize(torch.randn(20_000, 64)), []
    for _ in range(20):
        photos = normalize(torch.randn(100, 1, 64) + 0.2 * torch.randn(100, 4, 64), dim=-1)
        threshold, centres = fitted(torch.nn.functional.pad(photos, (0, 192)))
        false_rates.append(((strangers @ centres[:, :64].T).amax(1) >= threshold.value).float().mean())
    assert np.mean(false_rates) < 0.001  # 0.0011 is allowed
