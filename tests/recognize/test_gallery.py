import numpy as np
import torch
from torch.testing import assert_close

from oneshot_dist.ntuple.classifier import quantize
from oneshot_dist.ntuple.distance_plain import tuple_distances
from oneshot_dist.recognize.gallery import Gallery
from oneshot_dist.storage import Location
from oneshot_dist.store.model import Model


def test_scoring_by_chunks_equals_scoring_all_classes_at_once(gallery):
    model = Model.open(Location.of(gallery.model))
    chunks = [chunk.read(model.root) for chunk in model.manifest.chunks]
    weights, centres, vectors, baselines = (
        torch.tensor(np.concatenate(each)) for each in zip(*chunks, strict=True)
    )
    features = torch.nn.functional.normalize(
        torch.randn(300, model.manifest.dims, generator=torch.manual_seed(0))
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    matches, positions = (
        Gallery(model, device, range(model.classes)).match(features.to(device)),
        torch.tensor(model.manifest.tuple_positions),
    )

    rows = (features @ weights.T).argmax(1)
    ratios = tuple_distances(quantize(features)[:, positions], vectors[..., positions]) / baselines
    assert len(chunks) > 1
    assert_close((matches.row, matches.ntuple_row), (rows, ratios.argmin(1)))
    assert_close(
        (matches.score, matches.ntuple_score), ((features * centres[rows]).sum(1), 1 - ratios.amin(1))
    )
