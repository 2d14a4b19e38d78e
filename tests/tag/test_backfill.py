import os

import pytest
from PIL import Image

from oneshot_dist.api import FaceModel
from oneshot_dist.commands.tag import result_writer
from tests.support.commands import exported, oneshot, sets
from tests.support.fixtures import name_of
from tests.support.patterns import pattern, save_pattern


def sibling(number):
    """Enough like person 4 to be named as them."""
    return Image.fromarray((0.62 * pattern(4, number) + 0.38 * pattern(300, number)).astype("uint8"))


@pytest.mark.parametrize(
    "keeping", [[], sets(keep_embeddings_days=30)], ids=["from images", "from embeddings"]
)
def test_backfill_gives_what_a_fresh_run_does(keeping, model, tmp_path, monkeypatch):
    corpus, results = tmp_path / "corpus", tmp_path / "results"
    for person in (*range(20), 200, 201, 202):
        save_pattern(corpus / f"{person:03d}.png", person, 50)
    sibling(50).save(corpus / "sibling.png")
    tag = "tag", model, corpus, *keeping, "--out"
    oneshot(*tag, results)
    assert exported(results, tmp_path)[-1]["person"] == name_of(4)
    assert bool(list(results.glob("parts/*.embeddings.*"))) == bool(keeping)

    sibling(0).save(tmp_path / "sibling.png")
    FaceModel(model).add(tmp_path / "sibling.png", name="Sibling", different_person=True)
    FaceModel(model).add(save_pattern(tmp_path / "new.png", 200, 0), name="Newcomer")
    save_pattern(corpus / "tonight.png", 200, 51)
    latest = FaceModel(model)
    fresh = [face.person for file in sorted(corpus.iterdir()) for face in latest.identify(file)]
    if keeping:  # they list as before, but cannot be read
        for file in corpus.glob("[0s]*"):
            stat = file.stat()
            file.write_bytes(bytes(stat.st_size))
            os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    first = oneshot(*tag, results, *sets(backfill=2))
    assert (first["scored"], first["rescored"]) == (3, 2) and 2 <= first["left"] < 10
    assert oneshot(*tag, results)["rescored"] == first["left"]
    assert [row["person"] for row in exported(results, tmp_path)] == fresh
    assert fresh[-5:] == ["Newcomer", None, None, "Sibling", "Newcomer"]

    monkeypatch.setattr(result_writer, "_DAY", 1e-6)
    assert oneshot(*tag, results)["unchanged"] == 25 and not list(results.glob("parts/*.embeddings.*"))


def test_a_new_embedder_reads_the_images_again_but_detects_nothing(model, gallery, tmp_path):
    for person in (3, 99):
        save_pattern(tmp_path / f"corpus/{person}.png", person, 50)
    tag = "tag", model, tmp_path / "corpus", "--out", tmp_path / "results", *sets(keep_embeddings_days=1)
    oneshot(*tag)
    before = exported(tmp_path / "results", tmp_path)
    oneshot("train", *gallery.training, "--out", model, *sets(embedder="pixels", phase_two__imprint=True))
    assert (
        oneshot(*tag)["rescored"] == 2
        and 'stage="detect"' not in (tmp_path / "results/metrics.prom").read_text()
    )
    after = exported(tmp_path / "results", tmp_path)
    assert [(row["face_id"], row["person"], 2) for row in before] == [
        (row["face_id"], row["person"], row["model_version"]) for row in after
    ]
