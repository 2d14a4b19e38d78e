"""Millions of people on a small machine."""

import numpy as np
import pytest

from oneshot_dist.files.images import encode_crop
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.tools.bench.large_model import with_random_people
from tests.support.commands import exported, measured, sets, show
from tests.support.fixtures import name_of
from tests.support.packing import record
from tests.support.patterns import SIZE, pattern, save_pattern

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(3600)]


def test_two_million_people_with_512_dimensions_train_on_two_workers(tmp_path):
    chance = np.random.default_rng(0)
    images = [encode_crop(chance.integers(256, size=(16, 16, 3), dtype=np.uint8)) for _ in range(1000)]
    for people in (500_000, 2_000_000):
        with (tmp_path / "train.rec").open("wb") as file:
            file.writelines(record(person, images[person % 1000]) for person in range(people))
        ingested = measured("ingest", tmp_path / "train.rec", "--out", tmp_path / str(people), "--size", 16)
        show("ingest", ingested)
        assert ingested["images"] == ingested["people"] == people

    settings = sets(device="cpu", base_photos=1, network__architecture="resnet18", ntuple__vectors=1)
    settings += sets(phase_one__steps=3, phase_two__steps=3, checkpoint__steps=2)
    trained = measured(
        "train", tmp_path / str(people), "--out", tmp_path / "model", "--workers", 2, *settings
    )
    show("train", trained)
    model = Model.open(Location.of(tmp_path / "model"))
    assert (model.classes, model.manifest.dims) == (people, 512)


def test_a_million_people_on_two_scorers_give_the_unsharded_answers(gallery, tmp_path):
    with_random_people(Model.open(Location.of(gallery.model)), Location.of(tmp_path / "model"), 1_000_000)
    for person in range(500):
        save_pattern(tmp_path / f"corpus/{person:03d}.png", person, 50)
    tables = []
    for scorers in (1, 2):
        out = tmp_path / str(scorers)
        summary = measured(
            "tag", tmp_path / "model", tmp_path / "corpus", "--out", out, *sets(scorers=scorers)
        )
        show(f"{scorers} scorers", summary | {"faces_per_second": summary["faces"] / summary["seconds"]})
        tables.append(exported(out, tmp_path))
    assert tables[0] == tables[1]
    for column in ("candidate", "ntuple_candidate"):
        assert [row[column] for row in tables[1][:31]] == list(map(name_of, range(31)))


def test_evaluation_at_the_papers_size_stays_under_two_gib(gallery, tmp_path):
    with_random_people(Model.open(Location.of(gallery.model)), Location.of(tmp_path / "model"), 21_000)
    images = [encode_crop(pattern(person, 50)) for person in range(31)]
    with (tmp_path / "test.rec").open("wb") as file:
        file.writelines(record(face % 20_000, images[face % 31]) for face in range(120_000))
    measured("ingest", tmp_path / "test.rec", "--out", tmp_path / "test", "--size", SIZE)
    summary = measured(
        "evaluate", tmp_path / "model", tmp_path / "test", "--report", tmp_path / "report.html"
    )
    show("evaluate", {name: summary[name] for name in ("known", "seconds", "peak_gib")})
    assert summary["known"] == 120_000 and summary["peak_gib"] < 2
