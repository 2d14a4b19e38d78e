import numpy as np
import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.classes import ClassArrays
from oneshot_dist.formats.model.version import Model
from oneshot_dist.ntuple.classifier import quantize
from oneshot_dist.ntuple.distance_plain import tuple_distances
from oneshot_dist.recognize.scoring import class_scorer as module
from oneshot_dist.recognize.scoring.class_scorer import ClassScorer, better, decide
from oneshot_dist.spec.train import ClassifierSpec

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(scope="module")
def stored(gallery):
    model = Model.open(Location.of(gallery.model))
    chunks = [chunk.read(model.root) for chunk in model.manifest.chunks]
    assert len(chunks) > 1
    return model, ClassArrays(*(torch.tensor(np.concatenate(each)) for each in zip(*chunks, strict=True)))


def test_scoring_by_shares_and_chunks_equals_each_classifier_done_plainly(stored, monkeypatch):
    monkeypatch.setattr(module, "_PHOTOS_A_PASS", 7)
    model, rows = stored
    scoring, raw = (
        model.manifest.scoring,
        torch.randn(300, model.manifest.dims, generator=torch.manual_seed(0)),
    )
    shares = (
        ClassScorer(model, DEVICE, share, True).match(raw.to(DEVICE)) for share in (range(20), range(20, 31))
    )
    found = decide(better(*shares), ClassifierSpec(kind="hybrid", hybrid_switch=0.5))

    features, positions = normalize(raw), torch.tensor(scoring.tuple_positions)
    logits = 32 * (features @ rows.weights.T - scoring.weight_norm * rows.offsets)
    distances = tuple_distances(quantize(features)[:, positions], rows.tuple_vectors[..., positions])
    cosines, photos = (features @ normalize(rows.photo_vectors - 128.0).T).max(1)
    expected = {
        "mlr": logits.max(1),
        "ntuple": (1 - distances / rows.tuple_baselines).max(1),
        "knn": (cosines, torch.repeat_interleave(rows.photo_counts)[photos]),
    }
    for name, (merits, best) in expected.items():
        scores = (features * rows.centres[best]).sum(1) - rows.offsets[best]
        assert_close(
            [found[f"{name}_{part}"] for part in ("rank_score", "row", "score")], [merits, best, scores]
        )
    chances = logits.softmax(1).amax(1)
    assert_close(found["softmax_rank_score"].sigmoid(), chances)
    assert 0.1 < (chances > 0.5).float().mean() < 0.9
    assert_close(found["row"], torch.where(chances > 0.5, found["mlr_row"], found["knn_row"]))


def test_a_person_is_corrected_for_their_impostors_and_photos(stored):
    model, rows = stored
    cosines = (rows.centres.float() @ rows.centres.float().T)[~torch.eye(31, dtype=bool)].view(31, 30)
    impostors, photos = cosines.sum(1) / 100, torch.tensor(model.people()["photos"].to_numpy())
    expected = impostors - impostors.mean() + 0.5 * cosines.std() * (1 - 1 / photos)
    assert_close(rows.offsets, expected, atol=1e-3, rtol=0)
