import shutil

import numpy as np
import pyarrow as pa
import pytest

from oneshot_dist.storage import Location
from oneshot_dist.store.model import Model
from oneshot_dist.store.tables import read_table
from oneshot_dist.vision.decode import decode_crop
from tests.support.commands import oneshot, refused, sets
from tests.support.fixtures import BASE, LOW_SHOT, name_of
from tests.support.patterns import pattern


def test_the_model_holds_each_person_with_several_vectors_and_a_reference_crop(gallery):
    assert (gallery.trained["base"], gallery.trained["low_shot"]) == (BASE, LOW_SHOT)
    model = Model.open(Location.of(gallery.model))
    persons = {name_of(person): person for person in range(BASE + LOW_SHOT)}
    in_class_order = [persons[name] for name in model.people()["name"].to_pylist()]
    assert model.people()["low_shot"].to_pylist() == [person >= BASE for person in in_class_order]
    references = pa.concat_tables(read_table(model.root, file) for file in model.manifest.references).sort_by(
        "row"
    )
    for person, jpeg in zip(in_class_order, references["jpeg"].to_pylist(), strict=True):
        assert np.abs(decode_crop(jpeg).astype(int) - pattern(person, 0)).mean() < 4
    for chunk in model.manifest.chunks:
        assert all(len(np.unique(vectors, axis=0)) == 5 for vectors in chunk.read(model.root).tuple_vectors)


def test_the_same_settings_change_nothing_and_others_make_a_version_with_the_same_ids(gallery, tmp_path):
    out = shutil.copytree(gallery.model, tmp_path / "model")
    assert oneshot("train", *gallery.training, "--out", out)["version"] == 1
    first = Model.open(Location.of(out))
    uneven = sets(phase_two__start="random", phase_two__steps=300, phase_two__oversample=1, device="cpu")
    norms = []
    for version, weight in ((2, 0), (3, 1)):
        summary = oneshot(
            "train", *gallery.training, "--out", out, *uneven, *sets(phase_two__up_weight=weight)
        )
        assert summary["version"] == version
        norms.append(summary["weight_norms"]["low_shot"] / summary["weight_norms"]["base"])
    assert norms[0] < 0.85 and norms[1] == pytest.approx(1, abs=0.1)
    assert Model.open(Location.of(out)).people() == first.people()
    assert len(first.manifest.chunks[0].read(first.root).weights) == 15  # the first version still opens


def test_an_altered_shard_stops_training_and_is_named(gallery, tmp_path):
    shards = shutil.copytree(gallery.shards, tmp_path / "shards")
    tar = shards / "shard-000001.tar"
    tar.write_bytes(tar.read_bytes()[:-20_000])
    message = refused("train", shards, *gallery.training[1:], "--out", tmp_path / "model")
    assert message.startswith(f"{tar}: cut or altered")
    assert "no model here" in refused("tag", tmp_path / "model", tmp_path, "--out", tmp_path / "results")


def test_an_embedder_for_other_crops_is_refused(gallery, assets, tmp_path):
    assert "ingest with --size 112" in refused(
        "train", gallery.shards, "--out", tmp_path, "--embedder", assets / "models/sface.onnx"
    )
