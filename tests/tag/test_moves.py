"""Face ids and decisions follow a picture, wherever it goes and however it is saved."""

import math
import os
import shutil
import tarfile
from pathlib import Path
from types import SimpleNamespace

import onnx
import pyarrow as pa
import pytest
from PIL import Image, PngImagePlugin

from oneshot_dist.commands.tag import face_identity, job, moves, planning
from oneshot_dist.commands.tag.face_identity import FaceIdentities
from oneshot_dist.execution import tasks
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.records import StoredFile
from oneshot_dist.formats.results.columns import DECISIONS, INDEXED_ROWS
from tests.support.commands import exported, oneshot, read_csv, refused, sets
from tests.support.fixtures import name_of, upload
from tests.support.patterns import save_pattern
from tests.support.results import FACE

PEOPLE = {"a.png": 3, "2020/b.png": 4, "2020/c.png": 5, "2020/d.png": 99}


def reject(model, results, row):
    file = Path(model).parent / "decisions.csv"
    file.write_text(f"face_id,decision,person_id\n{row['face_id']},rejected,{row['person_id']}\n")
    return oneshot("review", "import", model, results, file)["run"]


def faces(results, corpus, tmp_path):
    rows = exported(results, tmp_path)
    return {row["path"].removeprefix(f"{corpus}/"): (row["face_id"], row["decision"]) for row in rows}


@pytest.fixture
def archive(model, tmp_path, monkeypatch):
    """A corpus tagged into several buckets, in which the name in 2020/b.png was rejected."""
    monkeypatch.setattr(planning, "FILES_A_BUCKET", 1)
    corpus, results = tmp_path / "corpus", tmp_path / "results"
    for name, person in PEOPLE.items():
        save_pattern(corpus / name, person, 50)

    def tag(source=corpus, *options):
        summary = oneshot("tag", model, source, "--out", results, *options)
        return {name: summary[name] for name in ("scored", "moved", "removed", "failed") if summary[name]}

    tag()
    run = reject(model, results, next(row for row in exported(results, tmp_path) if "b.png" in row["path"]))
    before = faces(results, corpus, tmp_path)
    assert before["2020/b.png"][1] == "rejected"
    return SimpleNamespace(
        corpus=corpus,
        results=results,
        tag=tag,
        run=run,
        before=before,
        faces=lambda root=corpus: faces(results, root, tmp_path),
    )


def test_moved_copied_swapped_touched_and_returning_files_are_not_searched(archive, tmp_path):
    corpus, before = archive.corpus, archive.before
    (corpus / "2020").rename(corpus / "old")
    shutil.copy(corpus / "old/b.png", corpus / "copy.png")
    assert archive.tag() == {"moved": 4}
    expected = {name.replace("2020", "old"): face for name, face in before.items()}
    assert archive.faces() == expected | {"copy.png": before["2020/b.png"]}
    oneshot("export", archive.results, "--since", archive.run, "--out", tmp_path / "feed.csv")
    assert [row["change"] for row in read_csv(tmp_path / "feed.csv")] == ["retracted"] * 4 + ["added"] * 4

    for source, target in (("a.png", "spare"), ("copy.png", "a.png"), ("spare", "copy.png")):
        (corpus / source).rename(corpus / target)
    (corpus / "old/d.png").touch()
    (corpus / "old/c.png").rename(tmp_path / "c.png")
    assert archive.tag() == {"moved": 2, "removed": 1} and "old/c.png" not in archive.faces()

    (tmp_path / "c.png").rename(corpus / "old/c.png")
    assert archive.tag() == {"moved": 1}
    assert archive.faces() == expected | {"a.png": before["2020/b.png"], "copy.png": before["a.png"]}
    assert archive.tag() == {}


def test_a_corpus_is_followed_to_a_new_mount_point_and_to_a_bucket(
    archive, bucket, model, tmp_path, monkeypatch
):
    sidecars = "export", archive.results, "--format", "xmp", "--out", tmp_path / "xmp"
    oneshot(*sidecars)
    mounted = archive.corpus.rename(tmp_path / "mounted")
    (mounted / "a.png").unlink()
    del archive.before["a.png"]
    with monkeypatch.context() as patch:
        patch.delattr(moves, "file_hash")  # so that no file can be read
        assert archive.tag(mounted) == {"moved": 3, "removed": 1}
    assert archive.faces(mounted) == archive.before
    oneshot(*sidecars, "--since", archive.run)
    assert [file.name for file in (tmp_path / "xmp").rglob("*.xmp")] == ["c.png.xmp"]

    upload(mounted, bucket / "photos")
    assert (
        archive.tag(bucket / "photos") == {"moved": 3} and archive.faces(bucket / "photos") == archive.before
    )
    (bucket / "photos/again.png").write((mounted / "2020/b.png").read_bytes())
    monkeypatch.delattr(moves, "file_hash")  # Its ETag is enough.
    assert archive.tag(bucket / "photos") == {"moved": 1}

    save_pattern(tmp_path / "other/e.png", 8, 50)
    monkeypatch.undo()
    assert "has only 0 of those 4 files" in refused(
        "tag", model, tmp_path / "other", "--out", archive.results
    )


def test_a_decision_covers_a_captioned_copy_that_was_tagged_before_it(archive, model, tmp_path):
    caption = PngImagePlugin.PngInfo()
    caption.add_text("Description", "A caption")
    Image.open(archive.corpus / "a.png").save(archive.corpus / "captioned.png", pnginfo=caption)
    assert archive.tag() == {"scored": 1}
    reject(
        model,
        archive.results,
        next(row for row in exported(archive.results, tmp_path) if "a.png" in row["path"]),
    )
    assert archive.faces()["captioned.png"][1] == "rejected"


def test_a_decision_outlasts_the_memory_of_an_absent_file(archive, tmp_path):
    (archive.corpus / "2020/b.png").rename(tmp_path / "b.png")
    assert archive.tag() == {"removed": 1}
    (tmp_path / "b.png").rename(archive.corpus / "back.png")
    assert archive.tag(archive.corpus, *sets(absent_days=0)) == {"scored": 1}
    assert archive.faces()["back.png"] == archive.before["2020/b.png"]


def test_an_edit_that_keeps_the_size_and_the_date_is_noticed(model, tmp_path):
    photo = tmp_path / "corpus/a.bmp"
    tag = "tag", model, photo.parent, "--out", tmp_path / "results"
    for person in (3, 4):
        Image.open(save_pattern(tmp_path / "corpus/.draft.png", person, 50)).save(photo)
        os.utime(photo, (1e9, 1e9))
        assert oneshot(*tag)["scored"] == 1
        assert [row["person"] for row in exported(tmp_path / "results", tmp_path)] == [name_of(person)]


def test_a_renamed_tar_is_not_searched(model, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    with tarfile.open(corpus / "0.tar", "w") as tar:
        for person in (3, 4):
            tar.add(save_pattern(tmp_path / "one.png", person, 50), f"{person}.png")
        tar.add(__file__, "broken.jpg")
    tag = "tag", model, corpus, "--out", tmp_path / "results"
    oneshot(*tag)
    before = exported(tmp_path / "results", tmp_path)
    (corpus / "0.tar").rename(corpus / "1.tar")
    assert (oneshot(*tag)["moved"], len(before)) == (1, 3)
    assert exported(tmp_path / "results", tmp_path) == [
        row | {"path": str(corpus / "1.tar")} for row in before
    ]


def test_real_photos_keep_their_faces_when_saved_again_and_with_a_new_detector(real, yunet, tmp_path):
    model = shutil.copytree(real.model, tmp_path / "model", ignore=shutil.ignore_patterns("uses"))
    (corpus := tmp_path / "corpus").mkdir()
    names = ["captioned", "recompressed", "shrunk", "refiled", "replaced"]
    photos = {
        name: Image.open(real.photo(person)).crop((50, 40, 200, 210))
        for name, person in zip(names, real.people, strict=False)
    }
    for name, photo in photos.items():
        photo.save(corpus / f"{name}.jpg", quality=95)
    tag = "tag", model, corpus, "--out", (results := tmp_path / "results")
    oneshot(*tag)
    for row in exported(results, tmp_path):
        reject(model, results, row)
    before = faces(results, corpus, tmp_path)

    photos["captioned"].save(corpus / "captioned.jpg", quality=95, comment="A caption")
    photos["recompressed"].save(corpus / "recompressed.jpg", quality=60)
    photos["shrunk"].resize((113, 128)).save(corpus / "shrunk.jpg")
    (corpus / "refiled.jpg").unlink()
    photos["refiled"].save(corpus / "elsewhere.jpg", quality=85)
    Image.open(real.photo(real.people[6])).crop((50, 40, 200, 210)).save(corpus / "replaced.jpg")
    detector = onnx.load(yunet)
    detector.doc_string = "another detector"
    onnx.save(detector, tmp_path / "detector.onnx")
    assert oneshot(*tag, "--detector", tmp_path / "detector.onnx")["scored"] == 5

    after = faces(results, corpus, tmp_path)
    replaced, before["elsewhere.jpg"] = after.pop("replaced.jpg"), before.pop("refiled.jpg")
    assert replaced[0] != before.pop("replaced.jpg")[0] and replaced[1] == "named"
    assert after == before and {decision for _, decision in after.values()} == {"rejected"}


def test_a_manifests_own_columns_reach_the_export_and_the_feed(model, tmp_path):
    save_pattern(tmp_path / "a.png", 3, 50), save_pattern(tmp_path / "b.png", 4, 50)
    manifest, results = tmp_path / "list.csv", tmp_path / "results"
    manifest.write_text('path,asset_id,person,"=odd, name"\na.png,007,theirs,=1\nb.png,8,,\n')
    run = oneshot("tag", model, manifest, "--out", results)["run"]
    oneshot("export", results, "--out", tmp_path / "tags.csv")
    row = read_csv(tmp_path / "tags.csv")[0]
    assert list(row.items())[-3:] == [
        ("asset_id", "007"),
        ("manifest_person", "theirs"),
        ("'=odd, name", "'=1"),
    ]
    assert row["person"] == name_of(3)

    manifest.write_text(manifest.read_text().replace(",8,", ",9,"))
    assert oneshot("tag", model, manifest, "--out", results)["unchanged"] == 2
    oneshot("export", results, "--since", run, "--out", tmp_path / "feed.csv")
    assert [(row["change"], row["asset_id"]) for row in read_csv(tmp_path / "feed.csv")] == [("added", "9")]


def test_an_idle_night_reads_no_part_and_a_busy_one_no_face(archive, monkeypatch):
    read, kinds = StoredFile.read, set()

    def recorded(file, root):
        if root == Location.of(archive.results):
            kinds.add(file.path.split(".")[1])
        return read(file, root)

    monkeypatch.setattr(StoredFile, "read", recorded)
    monkeypatch.setattr(planning, "FILES_A_BUCKET", 100)
    assert archive.tag() == {} and kinds == {"people"}
    save_pattern(archive.corpus / "new.png", 8, 50)
    assert archive.tag(archive.corpus, "--deadline=0s") == {} and kinds == {"people", "paths"}


def test_a_consumer_who_is_too_late_is_told_to_take_a_full_export(model, tmp_path):
    results, sidecars = tmp_path / "results", ("--format", "xmp", "--out", tmp_path / "xmp")
    tag = "tag", model, save_pattern(tmp_path / "corpus/a.png", 3, 50).parent, "--out", results
    first = oneshot(*tag)["run"]
    oneshot("export", results, *sidecars)
    oneshot("people", "erase", model, name_of(3), "--yes")
    run = oneshot(*tag)["run"]
    oneshot(*tag, *sets(feed_days=1e-9))
    assert "Take a full export" in refused(
        "export", results, "--since", first, "--out", tmp_path / "feed.csv"
    )
    assert oneshot("export", results, "--since", run, "--out", tmp_path / "feed.csv")["rows"] == 0
    (tmp_path / "xmp/a.png.xmp").rename(tmp_path / "xmp/left behind.xmp")
    assert oneshot("export", results, *sidecars)["deleted"] == 1


def test_a_clusters_workers_plan_move_and_back_fill(model, tmp_path, monkeypatch):
    corpus, results = tmp_path / "corpus", tmp_path / "results"
    for name, person in PEOPLE.items():
        save_pattern(corpus / name, person, 50)
    tag = "tag", model, corpus, "--out", results, "--index"
    oneshot(*tag)
    (corpus / "2020").rename(corpus / "old")
    oneshot("people", "add", model, save_pattern(tmp_path / "new.png", 99, 0), "--name", "Newcomer")
    monkeypatch.setattr(planning, "FILES_A_BUCKET", 2)
    monkeypatch.setattr(tasks, "FEW_TASKS_EMBEDDED", 0)
    summary = oneshot(*tag)
    assert (summary["moved"], summary["rescored"], summary["left"]) == (3, 4, 0)
    people = {Path(row["path"]).name: row["person"] for row in exported(results, tmp_path)}
    assert people == {"a.png": name_of(3), "b.png": name_of(4), "c.png": name_of(5), "d.png": "Newcomer"}


def test_a_renamed_folder_leaves_no_rows_behind_despite_failed_files_or_a_deadline(
    model, tmp_path, monkeypatch
):
    corpus, results = tmp_path / "corpus", tmp_path / "results"
    for person in range(4):
        save_pattern(corpus / f"old/{person}.png", person, 50)
    for number in range(5):
        (corpus / f"old/{number}.pdf").write_text("not a photo")
    tag = "tag", model, corpus, "--out", results, *sets(max_failed=1)
    oneshot(*tag)
    (corpus / "old").rename(corpus / "new")
    with monkeypatch.context() as patch:
        clock = iter([0, 0, 0, math.inf])
        patch.setattr(moves, "_FILES_A_TASK", 1)
        patch.setattr(moves, "time", SimpleNamespace(monotonic=lambda: next(clock)))
        patch.setattr(job, "score", lambda *_: None)
        assert oneshot(*tag)["moved"] == 8
    assert oneshot(*tag)["moved"] == 1
    assert [Path(row["path"]).parent.name for row in exported(results, tmp_path)] == ["new"] * 9
    assert "only a part of" in refused("tag", model, tmp_path, "--out", results)


def test_a_decision_about_one_image_of_a_tar_is_about_no_other(model, tmp_path, monkeypatch):
    monkeypatch.setattr(face_identity, "_WORTH_A_LOOK_BITS", 128)
    tar = save_pattern(tmp_path / "corpus/stays.png", 9, 50).with_name("0.tar")
    with tarfile.open(tar, "w") as members:
        for person in (3, 4, 5):
            members.add(save_pattern(tmp_path / "one.png", person, 50), f"{person}.png")
    tag = "tag", model, tar.parent, "--out", (results := tmp_path / "results"), *sets(absent_days=0)
    oneshot(*tag)
    reject(model, results, exported(results, tmp_path)[1])
    tar.rename(tmp_path / "away"), oneshot(*tag)
    (tmp_path / "away").rename(tar), oneshot(*tag)
    assert [row["decision"] for row in exported(results, tmp_path)] == ["named", "rejected", "named", "named"]


def test_a_moving_face_keeps_its_id_when_another_frame_stands_for_it():
    face = FACE | {"path": "clip.mp4", "file_hash": "same", "start": 0, "end": 9, "signature": bytes(16)}
    face |= {"candidate_id": "singer", "score": 0.7}
    old = [face | {"face_id": "old", "content": "frame 1", "moment": 1}]
    new = [
        face | {"face_id": "moved", "content": "frame 7", "moment": 7, "left": 60, "score": 0.72},
        face | {"face_id": "other", "content": "frame 7", "moment": 7, "top": 120, "candidate_id": "drummer"},
    ]
    tables = (pa.Table.from_pylist(rows, INDEXED_ROWS) for rows in (new, old))
    found = FaceIdentities(DECISIONS.empty_table(), 112).with_earlier_ids(*tables)
    assert found["face_id"].to_pylist() == ["old", "other"]
