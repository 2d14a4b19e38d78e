import json
import os
import tarfile
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

from oneshot_dist.cli.main import app
from oneshot_dist.commands.tag import committer, job, queue
from oneshot_dist.execution.cluster import cluster_resources
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.results.snapshot import Results
from tests.support.commands import exported, oneshot, read_csv, refused, sets
from tests.support.fixtures import BASE, name_of, upload
from tests.support.patterns import SIZE, pattern, save_pattern
from tests.support.servers import eventually
from tests.test_metrics import samples

COUNTS = ("scored", "unchanged", "failed", "removed", "faces", "named")


def tag(*arguments):
    summary = oneshot("tag", *arguments)
    return tuple(summary[name] for name in COUNTS)


@pytest.mark.usefixtures("child_processes")
def test_every_file_becomes_a_row_and_only_changes_are_scored_again(gallery, tmp_path):
    corpus = tmp_path / "corpus"
    results = corpus / "results"
    for name, person in {
        "a.png": 0,
        "b [1]#+%.JPG": 1,
        "sub/김.png": 2,
        "one-shot.png": BASE + 1,
        "stranger.png": 99,
    }.items():
        save_pattern(corpus / name, person, 50)
    Image.fromarray(pattern(3, 50)[::2, ::2]).save(corpus / "tiny.png")
    (corpus / "cut.png").write_bytes((corpus / "a.png").read_bytes()[:90])
    (corpus / "notes.doc").write_text("not a photo")
    (corpus / "a.xmp").write_text("a sidecar")
    (corpus / os.fsdecode(b"caf\xe9.png")).write_bytes((corpus / "a.png").read_bytes())

    assert tag(gallery.model, corpus, "--out", results) == (6, 0, 3, 0, 6, 4)
    rows = {Path(row["path"]).name: row for row in exported(results, tmp_path)}
    assert {name: (row["status"], row["decision"], row["person"]) for name, row in rows.items()} == {
        "a.png": ("ok", "named", name_of(0)),
        "b [1]#+%.JPG": ("ok", "named", name_of(1)),
        "김.png": ("ok", "named", name_of(2)),
        "one-shot.png": ("ok", "named", name_of(BASE + 1)),
        "stranger.png": ("ok", "unknown", None),
        "tiny.png": ("ok", "unknown", None),
        "cut.png": ("corrupt", None, None),
        "notes.doc": ("unsupported", None, None),
        "caf\\xe9.png": ("unreadable", None, None),
    }
    assert all(
        row["ntuple_candidate"] == row["person"] and row["person_id"]
        for row in rows.values()
        if row["person"]
    )
    assert rows["stranger.png"]["candidate"] and not rows["stranger.png"]["person_id"]
    metrics = samples(results / "metrics.prom")
    assert (metrics["oneshot_tag_files_total", "ok"], metrics["oneshot_tag_named_faces_total",]) == (6, 4)

    oneshot("export", results, "--format", "csv", "--out", tmp_path / "tags.csv")
    names = [row["person"] for row in read_csv(tmp_path / "tags.csv") if row["person"]]
    assert names == ["'=1+1<b>", name_of(1), name_of(BASE + 1), name_of(2)]

    save_pattern(corpus / "a.png", 4, 50)
    (corpus / "stranger.png").unlink()
    assert tag(gallery.model, corpus, "--out", results) == (1, 6, 1, 1, 1, 1)
    again = {Path(row["path"]).name: row for row in exported(results, tmp_path)}
    assert again.keys() == rows.keys() - {"stranger.png"} and again["김.png"] == rows["김.png"]
    assert again["a.png"]["person"] == name_of(4) and again["a.png"]["face_id"] != rows["a.png"]["face_id"]


def test_an_empty_or_different_corpus_changes_no_results(gallery, tmp_path):
    corpus, results = tmp_path / "corpus", tmp_path / "results"
    save_pattern(corpus / "a.png", 5, 50)
    tag(gallery.model, corpus, "--out", results)
    assert "its own --out" in refused("tag", gallery.model, gallery.root / "photos", "--out", results)
    assert "oneshot-model" in refused("tag", gallery.model, corpus, "--out", gallery.model)
    (corpus / "a.png").unlink()
    assert "no photos found" in refused("tag", gallery.model, corpus, "--out", results)
    assert [row["person"] for row in exported(results, tmp_path)] == [name_of(5)]


def test_every_stage_runs_on_s3(gallery, bucket, tmp_path):
    upload(gallery.root / "photos", bucket / "photos")
    oneshot("ingest", bucket / "photos", "--out", bucket / "shards", "--detector", "none", "--size", SIZE)
    oneshot("train", bucket / "shards", *gallery.training[1:], "--out", bucket / "model")
    assert tag(bucket / "model", bucket / "photos", "--out", bucket / "results") == (141, 0, 0, 0, 141, 141)
    assert tag(bucket / "model", bucket / "photos", "--out", bucket / "results") == (0, 141, 0, 0, 0, 0)
    oneshot("export", bucket / "results", "--out", bucket / "tags.csv")
    assert (bucket / "tags.csv").read().count(b"\n") == 142
    assert all(row["path"].split("/")[-2] == row["person"] for row in exported(bucket / "results", tmp_path))


def test_people_split_over_three_scorers_give_the_same_tags(gallery, tmp_path):
    for person in range(40):
        save_pattern(tmp_path / f"corpus/{person}.png", person, 50)
    (tmp_path / "corpus/empty.jpg").touch()
    Image.new("RGB", (800, 600)).save(tmp_path / "corpus/whole photo.jpg")
    tables = []
    for scorers in (1, 3):
        tag(gallery.model, tmp_path / "corpus", "--out", tmp_path / str(scorers), *sets(scorers=scorers))
        tables.append(exported(tmp_path / str(scorers), tmp_path))
    assert tables[0] == tables[1]
    assert [row["status"] for row in tables[0]] == ["ok"] * 40 + ["empty", "not_a_crop"]


def test_a_corpus_of_only_bad_files_still_gets_its_rows(gallery, tmp_path):
    (tmp_path / "corpus").mkdir(), (tmp_path / "corpus/a.jpg").touch()
    assert tag(gallery.model, tmp_path / "corpus", "--out", tmp_path / "results", *sets(scorers=2)) == (
        0,
        0,
        1,
        0,
        0,
        0,
    )
    assert [row["status"] for row in exported(tmp_path / "results", tmp_path)] == ["empty"]


def test_a_run_that_never_gets_a_worker_says_what_it_waits_for_and_fails(model, tmp_path):
    cpus = cluster_resources("cpu").cpus
    import ray

    save_pattern(tmp_path / "corpus/a.png", 4, 50)
    tag = "tag", model, tmp_path / "corpus", "--out", tmp_path / "results", "--deadline=3s", *sets(scorers=1)
    training = ray.util.placement_group([{"CPU": cpus}])
    try:
        assert training.wait(60)
        eventually(lambda: not ray.available_resources().get("CPU"))
        result = CliRunner().invoke(app, list(map(str, tag)))
    finally:
        ray.util.remove_placement_group(training)
    assert result.exit_code == 1 and "before any of 1 files was finished" in result.stderr
    assert f"Waiting for 1 of the cluster's {cpus} CPUs; other jobs leave 0 free" in result.stderr
    assert "last_success" not in (tmp_path / "results/metrics.prom").read_text()


def test_a_limit_or_a_deadline_leaves_the_rest_for_the_next_run(gallery, tmp_path):
    for person in range(5):
        save_pattern(tmp_path / f"corpus/{person}.png", person, 50)
    command = "tag", gallery.model, tmp_path / "corpus", "--out", tmp_path / "results"
    runs = [
        oneshot(*command, *flags) for flags in (["--deadline", "0s"], ["--limit", 2], ["--deadline", "1h"])
    ]
    assert [(run["scored"], run["unchanged"], run["left"]) for run in runs] == [
        (0, 0, 5),
        (2, 0, 3),
        (3, 2, 0),
    ]


def test_parts_are_merged_while_a_long_run_goes_on(gallery, tmp_path, monkeypatch):
    for person in range(60):
        save_pattern(tmp_path / f"corpus/{person:02d}.png", person, 50)
    monkeypatch.setitem(queue._FIRST_BLOCK, "cpu", 1)
    for limit in ("_MOST_PARTS", "_FEW_PARTS_A_BUCKET"):
        monkeypatch.setattr(committer, limit, 2)
    monkeypatch.setattr(job, "compact", lambda *_: None)  # so that only those merges happen
    oneshot("tag", gallery.model, tmp_path / "corpus", "--out", tmp_path / "results", *sets(commit_seconds=0))
    assert len(Results.open(Location.of(tmp_path / "results")).manifest.buckets[0].parts) < 60
    people = [row["person"] for row in exported(tmp_path / "results", tmp_path)]
    assert len(people) == 60 and people[:31] == list(map(name_of, range(31)))


def test_too_many_failures_are_recorded_and_exit_with_an_error(gallery, tmp_path):
    (tmp_path / "corpus").mkdir()
    for number in range(8):
        (tmp_path / f"corpus/{number}.{'mp4' if number else 'tar'}").write_text("not what it says")
    arguments = ["tag", gallery.model, tmp_path / "corpus", "--out", tmp_path / "results", "--json"]
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert (result.exit_code, json.loads(result.stdout)["failed"]) == (
        1,
        8,
    ) and "8 of 8 files" in result.stderr
    assert len(exported(tmp_path / "results", tmp_path)) == 8


def test_webdataset_tars_are_a_corpus(gallery, tmp_path):
    for number, people in enumerate([(3, 99), (4,)]):
        with tarfile.open(tmp_path / f"shard-{number}.tar", "w") as tar:
            for person in people:
                save_pattern(tmp_path / "one", person, 50)
                tar.add(tmp_path / "one", f"./{person}.png"), tar.add(__file__, f"{person}.cls")
            tar.add(__file__, "broken.jpg")
    assert tag(gallery.model, tmp_path / "shard-{0..1}.tar", "--out", tmp_path / "results") == (
        3,
        0,
        2,
        0,
        3,
        2,
    )
    rows = exported(tmp_path / "results", tmp_path)
    assert [(row["path"][-5], row["member"], row["person"]) for row in rows] == [
        ("0", "./3.png", name_of(3)), ("0", "./99.png", None), ("0", "broken.jpg", None),
        ("1", "./4.png", name_of(4)), ("1", "broken.jpg", None),
    ]  # fmt: skip
    assert "shard-2.tar: no such file" in refused(
        "tag", gallery.model, tmp_path / "shard-{0..2}.tar", "--out", tmp_path / "results"
    )
