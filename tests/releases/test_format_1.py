"""What the first release stored opens whole. `freeze.py` made the fixtures, which must never be changed."""

import json
import shutil
import tarfile
from pathlib import Path

import pyarrow.compute as pc
import pytest
from lxml import etree

from oneshot_dist.files.storage import Location, s3_requests
from oneshot_dist.formats.commit_log import CommitLog
from oneshot_dist.formats.results.run import running
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.shards.shard_set import Shards
from tests.releases.freeze import (
    ADDED,
    BUCKET,
    ERASED,
    INTERRUPTED_TRAINING,
    MERGED_INTO,
    draw,
    name_of,
)
from tests.support.commands import exported, oneshot, read_csv, refused, sets, with_warnings
from tests.support.fixtures import upload

STORED, EXPECTED = (Path(__file__).parent / "format_1" / folder for folder in ("bucket", "expected"))
LAST_RUN = 7


@pytest.fixture
def copied(tmp_path):
    return shutil.copytree(STORED, tmp_path / "copied")


@pytest.fixture
def in_its_bucket(minio):
    """The fixtures at the URL where the release wrote them, since they record absolute paths."""
    s3_requests.request("create_bucket", BUCKET.url)
    upload(STORED, BUCKET)
    yield BUCKET
    BUCKET.delete_folder()
    s3_requests.request("delete_bucket", BUCKET.url)


def json_lines(file):
    return [json.loads(line) for line in file.read_bytes().splitlines()]


def assert_same_rows(found, expected):
    """A later release may add columns, but must give every value that this one gave."""
    assert [{name: row[name] for name in old} for row, old in zip(found, expected, strict=True)] == expected


def test_the_tags_table_is_as_released(copied, tmp_path):
    for name, read in (("tags.csv", read_csv), ("tags.jsonl", json_lines)):
        assert oneshot("export", copied / "results", "--out", tmp_path / name)["run"] == LAST_RUN
        assert_same_rows(read(tmp_path / name), read(EXPECTED / name))


@pytest.mark.parametrize("since", range(LAST_RUN + 1))
def test_the_changes_feed_is_as_released(copied, tmp_path, since):
    oneshot("export", copied / "results", "--since", since, "--out", tmp_path / "changes.jsonl")
    assert_same_rows(json_lines(tmp_path / "changes.jsonl"), json_lines(EXPECTED / f"since-{since}.jsonl"))


def names_and_regions(folder):
    wanted = "//*[local-name() = 'PersonInImage' or local-name() = 'Area' or local-name() = 'Name']//text()"
    return {
        file.relative_to(folder): "|".join(filter(str.strip, etree.parse(file).xpath(wanted)))
        for file in folder.rglob("*.xmp")
    }


def test_the_sidecars_are_as_released_whether_new_or_updated(in_its_bucket, tmp_path):
    expected = names_and_regions(EXPECTED / "xmp")
    for folder in (tmp_path / "new", shutil.copytree(EXPECTED / "xmp", tmp_path / "updated")):
        oneshot("export", in_its_bucket / "results", "--format", "xmp", "--out", folder)
        assert names_and_regions(folder) == expected and len(expected) > 10


@pytest.mark.parametrize("model", ["model", "onnx-model"])
def test_a_model_has_the_same_people_versions_and_answers(copied, model):
    expected = json.loads((EXPECTED / f"{model}.json").read_text())
    assert_same_rows(oneshot("people", "list", copied / model)["people"], expected["people"]["people"])
    assert_same_rows(oneshot("model", "list", copied / model)["versions"], expected["versions"]["versions"])
    evaluated = oneshot("evaluate", copied / model, copied / "shards", *sets(device="cpu"))
    assert evaluated["naming"] == pytest.approx(expected["evaluate"]["naming"], abs=0.03, rel=0.03)
    for classifier in ("mlr", "ntuple", "knn"):
        top1 = expected["evaluate"][classifier]["base"]["top1"]
        assert evaluated[classifier]["base"]["top1"] == pytest.approx(top1, abs=0.03)


def test_the_shards_hold_every_crop_and_train_a_model(copied, tmp_path):
    shards = Shards.open(Location.of(copied / "shards"))
    for shard in shards.manifest.shards:
        with tarfile.open(copied / "shards" / shard.tar.path) as tar:
            assert len(tar.getnames()) == 2 * shard.images
    trained = oneshot("train", copied / "shards", "--out", tmp_path / "model", "--embedder=pixels")
    assert (shards.manifest.images, trained["people"]) == (94, 19)


def test_the_interrupted_training_resumes(copied):
    resumed = oneshot(
        "train", copied / "shards", "--out", copied / "interrupted-model", *INTERRUPTED_TRAINING
    )
    assert resumed["phase_one"]["resumed_at_step"] == 100
    assert resumed["phase_one"]["losses"]["cross_entropy"] < 0.1


def test_migrating_keeps_every_row_decision_and_run_number(copied, tmp_path):
    with running(Location.of(copied / "results")) as run:
        decisions = run.results.decisions()
    assert json.loads(max((copied / "results/commits").iterdir()).read_text())["format_version"] == 2
    assert len(decisions) and not list((copied / "results/parts").glob("*.embeddings.*"))
    assert decisions["content"].null_count < len(decisions)
    assert_same_rows(exported(copied / "results", tmp_path), json_lines(EXPECTED / "tags.jsonl"))
    for since in range(LAST_RUN + 1):
        oneshot("export", copied / "results", "--since", since, "--out", tmp_path / "changes.jsonl")
        assert_same_rows(
            json_lines(tmp_path / "changes.jsonl"), json_lines(EXPECTED / f"since-{since}.jsonl")
        )


def test_a_released_archive_keeps_its_ids_and_decisions_when_it_is_moved_to_a_disk(
    in_its_bucket, copied, tmp_path
):
    results = in_its_bucket / "results"
    summary, warnings = with_warnings("tag", in_its_bucket / "model", copied / "archive", "--out", results)
    assert summary["scored"] == 0 and "--no-index to delete them" in warnings
    rows = [
        row | {"path": row["path"].replace(str(copied), BUCKET.url)} for row in exported(results, tmp_path)
    ]
    # A file that failed is tried again at its new path.
    faces = [
        [row for row in table if row["face_id"]] for table in (rows, json_lines(EXPECTED / "tags.jsonl"))
    ]
    assert_same_rows(*faces)


def test_a_decision_whose_file_was_absent_at_the_upgrade_holds_when_it_returns(in_its_bucket, tmp_path):
    # This takes the file's rows out as the release did, and leaves its decision.
    results, photo = Results.open(in_its_bucket / "results"), f"{BUCKET}/archive/2000/2.jpg"
    results.replace(0, results.read(0).filter(pc.field("path") != photo))
    results.manifest.buckets[0].parts[0].paths = None
    CommitLog(results.root, type(results.manifest)).commit(results.number + 1, results.manifest)

    assert (
        oneshot("tag", in_its_bucket / "model", in_its_bucket / "archive", "--out", results.root)["scored"]
        == 1
    )
    assert [row["decision"] for row in exported(results.root, tmp_path) if row["path"] == photo] == [
        "rejected"
    ]
    decided = Results.open(results.root).decisions().filter(pc.field("path") == photo)
    assert len(decided) and not decided["signature"].null_count


def test_the_nightly_job_goes_on_from_where_the_release_left_it(in_its_bucket, tmp_path):
    model, results = in_its_bucket / "model", in_its_bucket / "results"
    tag = "tag", model, in_its_bucket / "archive", "--out", results, "--index"
    assert oneshot(*tag)["scored"] == 0
    assert_same_rows(exported(results, tmp_path), json_lines(EXPECTED / "tags.jsonl"))
    assert "was erased" in refused(
        "people", "add", model, draw("new.jpg", ERASED, 0), "--name", name_of(ERASED)
    )

    # The picture is changed behind the results' back, so only its kept embedding can give the new name.
    oneshot("people", "add", model, draw("new.jpg", 43, 0), "--name", "Newcomer", "--new")
    (tmp_path / "files.csv").write_text(
        "path,size,etag\n" + "".join("{},{},{}\n".format(*file) for file in (BUCKET / "archive").files())
    )
    (BUCKET / "archive/2000/43.jpg").write(b"no longer a picture")
    oneshot("tag", model, tmp_path / "files.csv", *tag[3:])
    people = {row["path"].removeprefix(f"{BUCKET}/archive/"): row for row in exported(results, tmp_path)}
    assert people["2000/43.jpg"]["candidate"] == "Newcomer"
    assert (people["2000/2.jpg"]["decision"], people["2000/40.jpg"]["decision"]) == ("rejected", "confirmed")
    assert people["2001/16.jpg"]["person"] == name_of(MERGED_INTO)

    oneshot("people", "erase", model, name_of(ADDED), "--yes")
    assert name_of(ADDED) not in {row["candidate"] for row in exported(results, tmp_path)}
