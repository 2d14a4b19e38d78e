import shutil

import numpy as np
import pyarrow as pa
import pytest
from tensorboardX.proto.event_pb2 import Event

from oneshot_dist.commands.train.distributed.memory import check_room
from oneshot_dist.commands.train.plan import TrainedBackbone
from oneshot_dist.commands.train.planning import Inputs, make_plan
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.images import decode_crop
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.tables import read_table
from oneshot_dist.spec.train import TrainSpec
from tests.support.commands import exported, oneshot, refused, sets
from tests.support.fixtures import BASE, LOW_SHOT, name_of
from tests.support.patterns import pattern, save_pairs, save_pattern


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


SMALL_NETWORK = sets(device="cpu", network__width=8, phase_one__batch_size=32, phase_two__batch_size=32)


def test_iresnet_with_every_option_learns_and_phase_two_can_update_it(gallery, tmp_path):
    options = sets(
        network__architecture="iresnet18",
        phase_one__steps=30,
        phase_one__margin="cosface",
        phase_one__margin_scale=16,
        phase_one__accumulation=2,
        phase_one__bf16_momentum=True,
        phase_one__zero_stage=3,
        phase_two__update_features=True,
        phase_two__steps=12,
        checkpoint__steps=10,
        verification__pairs=save_pairs(tmp_path / "pairs.bin"),
        verification__steps=10,
    )
    trained = oneshot("train", gallery.shards, "--out", tmp_path, "--workers", 2, *SMALL_NETWORK, *options)
    assert (
        trained["verification"]["accuracy"]
        == oneshot("verify", tmp_path, tmp_path / "pairs.bin")["accuracy"]
        > 0.9
    )
    assert {"phase_one/verification_accuracy", "phase_two/verification_accuracy"} <= logged_scalars(tmp_path)
    measured = oneshot("evaluate", tmp_path, gallery.shards)["mlr"]
    assert measured["base"]["top1"] > 0.95 and measured["low_shot"]["top1"] > 0.9

    first = TrainedBackbone.load(Location.of(next(tmp_path.glob("backbones/*.json"))))
    assert Model.open(Location.of(tmp_path)).manifest.embedder.file != first.backbone.file
    assert not list(tmp_path.glob("checkpoints/*"))
    assert {"phase_one/cross_entropy", "phase_one/data_wait_share", "phase_two/up"} <= logged_scalars(
        tmp_path
    )


def logged_scalars(model):
    """Returns the tags logged. A TensorBoard record is a length, its checksum, an event and its checksum."""
    data, tags = next(model.glob("tensorboard/*/events.*")).read_bytes(), set()
    while data:
        end = 12 + int.from_bytes(data[:8], "little")
        tags.update(value.tag for value in Event.FromString(data[12:end]).summary.value)
        data = data[end + 4 :]
    return tags


@pytest.mark.parametrize(
    "settings",
    [
        {"classifier__kind": "knn", "ntuple__kind": "standard"},
        {"classifier__kind": "hybrid", "ntuple__metric": "euclidean", "ntuple__best_first": True},
        {"classifier__kind": "ntuple", "ntuple__kind": "compiled", "embedder": "pixels"},
    ],
    ids=lambda settings: settings["classifier__kind"],
)
def test_tag_can_use_each_classifier(settings, gallery, tmp_path):
    oneshot(
        "train", *gallery.training, "--out", tmp_path / "model", *sets(phase_two__imprint=True, **settings)
    )
    for person in (3, BASE + 1, 99):
        save_pattern(tmp_path / f"corpus/{person:02d}.png", person, 50)
    oneshot("tag", tmp_path / "model", tmp_path / "corpus", "--out", tmp_path / "results")
    rows = exported(tmp_path / "results", tmp_path)
    assert [row["person"] for row in rows] == [name_of(3), name_of(BASE + 1), None]
    assert [row["ntuple_candidate"] for row in rows[:2]] == [name_of(3), name_of(BASE + 1)]


def test_a_lookup_table_that_will_not_fit_is_refused_before_training(gallery, tmp_path):
    too_large = sets(ntuple__kind="compiled", ntuple__tuple_size=9)
    assert "ntuple.tuple_size=6" in refused("train", *gallery.training, "--out", tmp_path, *too_large)


def test_a_loss_that_is_not_finite_stops_the_run(gallery, tmp_path):
    message = refused("train", *gallery.training, "--out", tmp_path, *sets(phase_two__learning_rate=1e30))
    assert message.startswith("phase_two: the loss was not finite") and not (tmp_path / "commits").exists()


def test_workers_that_can_never_start_are_refused_at_once(gallery, tmp_path):
    assert "9999 workers can never start" in refused(
        "train", *gallery.training, "--out", tmp_path, "--workers", 9999
    )


def test_a_job_too_large_for_memory_is_told_what_would_fit(gallery, tmp_path):
    inputs = Inputs(TrainSpec(shards=str(gallery.shards), out=str(tmp_path)))
    plan, bytes_a_person = make_plan(inputs, inputs.shards.people()), 512 * (4 + 4 + 2)
    check_room(plan, 2, 1 << 30, gpu_bytes=16 * bytes_a_person)
    with pytest.raises(
        OneShotError, match=r"GPU memory .* At most 20 people would fit, or all of them on 4 workers"
    ):
        check_room(plan, 2, 1 << 30, gpu_bytes=10 * bytes_a_person)
    message = refused("train", gallery.shards, "--out", tmp_path, *sets(network__width=10**11, device="cpu"))
    assert "GiB of memory on each of 1 workers" in message
