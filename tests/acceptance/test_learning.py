"""Learning from the LFW archive split. Each test prints figures that docs/learning.md quotes."""

import shutil
from collections import Counter, defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageFilter

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.threshold import can_be_named
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.compaction import grow_buckets
from oneshot_dist.formats.results.index import encode_vectors, set_indexing
from oneshot_dist.formats.results.run import running
from oneshot_dist.spec.base import MIN_FACE
from tests.support.commands import exported, measured, oneshot, read_csv, show
from tests.support.results import FACE
from tests.support.synthetic_faces import synthetic_faces

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(3600)]


def person_in(path):
    return Path(path).stem[:-5]


def central_faces(results, folder, side=lambda _path: 250):
    """Returns the row of each photo's most central face, which is the only one that LFW labels."""

    def distance_from_centre(face):
        middle = side(face["path"]) / 2
        return np.hypot(face["left"] + face["width"] / 2 - middle, face["top"] + face["height"] / 2 - middle)

    faces = sorted((row for row in exported(results, folder) if row["face_id"]), key=distance_from_centre)
    return list({face["path"]: face for face in reversed(faces)}.values())


def accuracy(faces, known_photos):
    """Returns percentages at the model's threshold, and at the best threshold in hindsight."""
    verdicts = [face["person"] == person_in(face["path"]) for face in faces if face["person"]]
    nameable = [face for face in faces if can_be_named([face["width"]], [face["quality"]], MIN_FACE)[0]]
    ranked = sorted(nameable, key=lambda face: -face["score"])
    right = np.cumsum([face["candidate"] == person_in(face["path"]) for face in ranked])
    return {
        "precision": round(100 * np.mean(verdicts), 2),
        "recall": round(100 * sum(verdicts) / known_photos, 2),
        "best_recall_at_99": round(
            100 * right[right >= 0.99 * np.arange(1, len(right) + 1)].max() / known_photos, 2
        ),
    }


@pytest.fixture(scope="module")
def archive(assets, yunet, tmp_path_factory):
    root, data = tmp_path_factory.mktemp("learning"), assets / "data/lfw"
    oneshot(
        "ingest",
        data / "archive-gallery.csv",
        "--out",
        root / "shards",
        "--detector",
        yunet,
        "--face=central",
    )
    oneshot("train", root / "shards", "--out", root / "model", "--embedder", assets / "models/sface.onnx")
    shutil.copytree(root / "model", root / "unlearnt", ignore=shutil.ignore_patterns("uses"))
    photos = {data / row["path"]: row["person"] for row in read_csv(data / "archive.csv")}
    (root / "archive.csv").write_text("\n".join(["path", *map(str, photos)]))
    tag = "tag", root / "model", root / "archive.csv", "--out", root / "results", "--index"
    oneshot(*tag)
    return SimpleNamespace(root=root, data=data, photos=photos, tag=tag, results=root / "results")


def test_groups_are_pure_and_whole(archive, tmp_path):
    summary = measured("discover", archive.results, "--out", tmp_path / "groups.csv")
    groups = {(row["path"], row["face_id"]): row["group"] for row in read_csv(tmp_path / "groups.csv")}
    people_by_group, groups_by_stranger = defaultdict(Counter), defaultdict(Counter)
    for face in central_faces(archive.results, tmp_path):
        group, person = groups.get((face["path"], face["face_id"])), person_in(face["path"])
        if group:
            people_by_group[group][person] += 1
        if not archive.photos[Path(face["path"])]:
            groups_by_stranger[person][group or face["face_id"]] += 1

    def share_of_commonest(counters, sizes):
        counters = [counter for counter in counters.values() if counter.total() in sizes]
        return round(
            100 * sum(max(counter.values()) for counter in counters) / sum(map(Counter.total, counters)), 2
        )

    figures = {
        "purity": share_of_commonest(people_by_group, range(5, 1000)),
        "purity_of_small_groups": share_of_commonest(people_by_group, range(2, 5)),
        "in_one_group": share_of_commonest(groups_by_stranger, range(5, 1000)),
    }
    show("discover", figures | {name: summary[name] for name in ("unnamed_faces", "groups", "seconds")})
    assert figures["purity"] >= 99 and figures["in_one_group"] >= 95


def test_learning_finds_more_and_ten_rounds_are_no_worse(archive, tmp_path):
    known = sum(map(bool, archive.photos.values()))
    show("before", accuracy(central_faces(archive.results, tmp_path), known))
    rounds, versions = [], []
    for _ in range(10):
        summary = oneshot("learn", archive.root / "model", archive.results)
        oneshot(*archive.tag)
        rounds.append(accuracy(central_faces(archive.results, tmp_path), known))
        versions.append(summary["version"])
        show(
            "round",
            rounds[-1] | {name: summary[name] for name in ("version", "people", "views", "threshold")},
        )
    first, last = rounds[0], rounds[-1]
    assert first["precision"] >= 99 and first["recall"] >= 96 and first["best_recall_at_99"] >= 98
    assert last["precision"] >= 99 and last["recall"] >= first["recall"] and versions[-1] == versions[3]


def test_precision_holds_on_poor_photos_among_look_alikes_with_many_photos(archive, tmp_path):
    model, corpus, results = archive.root / "unlearnt", tmp_path / "corpus", tmp_path / "results"
    # The look-alikes are the strangers with 10 or more photos who score highest with one enrolled person.
    scores = defaultdict(lambda: defaultdict(float))
    for face in central_faces(archive.results, tmp_path):
        if not archive.photos[Path(face["path"])]:
            scores[person_in(face["path"])][face["candidate"]] += face["score"]
    counts = Counter(map(person_in, archive.photos))
    frequent = [person for person in scores if counts[person] >= 10]
    look_alikes = sorted(frequent, key=lambda person: -max(scores[person].values()) / counts[person])[:20]
    photos = [
        photo for person in look_alikes for photo in sorted((archive.data / "photos" / person).iterdir())[:60]
    ]
    enrolled = sorted(set(archive.photos.values()) - {""})[::2]
    photos += (known := [photo for photo, person in archive.photos.items() if person in enrolled])
    photos += [photo for photo in archive.photos if counts[person_in(photo)] == 1][::3]

    corpus.mkdir()
    changes = [
        lambda image: image,
        lambda image: image.resize((70, 70)).resize((250, 250)),
        lambda image: image.filter(ImageFilter.GaussianBlur(2.5)),
        lambda image: image.rotate(25, Image.Resampling.BILINEAR),
        lambda image: image.resize((80, 80)),
    ]
    sides = {}
    for number, photo in enumerate(dict.fromkeys(photos)):
        (image := changes[number % len(changes)](Image.open(photo))).save(corpus / photo.name, quality=80)
        sides[str(corpus / photo.name)] = image.width

    rounds = []
    for _ in range(4):
        oneshot("tag", model, corpus, "--out", results, "--index")
        rounds.append(accuracy(central_faces(results, tmp_path, sides.get), len(known)))
        show("hard", rounds[-1] | {"photos": len(sides), "known": len(known)})
        oneshot("learn", model, results)
    assert (
        min(figures["precision"] for figures in rounds) >= 99 and rounds[-1]["recall"] > rounds[0]["recall"]
    )


def test_a_million_faces_are_grouped_in_four_gib(gallery, tmp_path):
    counts = [*(2000 // np.arange(1, 101)), *[20] * 10_000, *[5] * 40_000]
    vectors, people = synthetic_faces([*counts, *[1] * (1_000_000 - sum(counts))], 128, 0.65, 0)
    model, ids = Model.open(Location.of(gallery.model)), pa.array(map("{:012x}".format, range(len(people))))
    columns = {name: pa.repeat(value, len(ids)) for name, value in FACE.items() if name != "landmarks"}
    faces = pa.table(columns | {"path": ids, "face_id": ids, "vector": encode_vectors(vectors)})
    with running(Location.of(tmp_path / "results")) as run:
        run.adopt(model, MIN_FACE)
        grow_buckets(run.results, 4)
        set_indexing(run.results, True, None, model.manifest.embedder_id)
        for bucket, rows in run.results.split(faces):
            run.results.append(bucket, rows)
        run.commit()
    del vectors, faces

    summary = measured("discover", tmp_path / "results", "--out", tmp_path / "groups.csv")
    by_group, by_person = defaultdict(Counter), defaultdict(Counter)
    for row in read_csv(tmp_path / "groups.csv"):
        person = people[int(row["face_id"], 16)]
        by_group[row["group"]][person] += 1
        by_person[person][row["group"]] += 1
    large = [members for members in by_group.values() if members.total() >= 5]
    purity = sum(max(members.values()) for members in large) / sum(map(Counter.total, large))
    whole = {
        size: round(
            np.mean(
                [
                    max(by_person[person].values(), default=1) / size
                    for person in np.flatnonzero(np.equal(counts, size))
                ]
            ),
            4,
        )
        for size in (5, 20)
    }
    show(
        "a million",
        {
            "purity": purity,
            "in_one_group": whole,
            **{name: summary[name] for name in ("seconds", "peak_gib")},
        },
    )
    assert purity >= 0.99 and whole[20] >= 0.95 and summary["peak_gib"] < 4
