"""Exactly once, on MinIO: whatever befalls a run, the results end as those of an undisturbed one."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
from aiobotocore.client import AioBaseClient

from oneshot_dist.commands.tag import scoring
from oneshot_dist.files.storage import Location, s3_requests
from oneshot_dist.formats import lease
from oneshot_dist.formats.results.snapshot import Results
from tests.support.commands import exported, oneshot, refused, sets
from tests.support.patterns import save_pattern
from tests.support.servers import eventually
from tests.tag import faulty
from tests.test_metrics import samples

pytestmark = pytest.mark.usefixtures("child_processes")

FILES = 120


@pytest.fixture(scope="module")
def archive(gallery, minio, tmp_path_factory):
    folder, bucket = tmp_path_factory.mktemp("archive"), Location("s3://faults")
    s3_requests.request("create_bucket", bucket.url)
    for number in range(FILES):
        save_pattern(folder / "one.png", number % 40, 50 + number)
        (bucket / f"photos/{number:03d} é+%#[김].png").write((folder / "one.png").read_bytes())
    tag = "tag", gallery.model, bucket / "photos", "--out"
    oneshot(*tag, bucket / "undisturbed")
    expected = exported(bucket / "undisturbed", folder)
    assert [bool(row["person"]) for row in expected] == [number % 40 < 31 for number in range(FILES)]
    return SimpleNamespace(bucket=bucket, tag=tag, expected=expected)


def committed(results):
    return len(Results.latest(results).read(0))


@contextmanager
def slow_run(archive, results, *settings):
    """A run in a process of its own, from when it has committed something."""
    command = [sys.executable, "-m", faulty.__name__, *map(str, archive.tag), str(results), "--json"]
    slow = os.environ | {"SECONDS_A_FILE": "0.06"}
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with psutil.Popen([*command, *sets(commit_seconds=0), *settings], env=slow, **output) as driver:
        try:
            eventually(lambda: committed(results))
            yield driver
        finally:
            if driver.poll() is None:
                driver.kill()


def test_a_second_run_reads_no_image(archive, monkeypatch):
    call, asked = AioBaseClient._make_api_call, []

    def recorded(self, method, request):
        asked.append((method, request.get("Key", "")))
        return call(self, method, request)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", recorded)
    monkeypatch.delattr(scoring, "Executor")  # so nothing can be read elsewhere
    assert oneshot(*archive.tag, archive.bucket / "undisturbed")["unchanged"] == FILES
    assert any(method == "GetObject" for method, _ in asked)
    assert not [key for _, key in asked if key.startswith("photos/")]


def test_a_killed_driver_does_not_block_the_next_run(archive, tmp_path):
    results = archive.bucket / "killed"
    with slow_run(archive, results) as driver:
        driver.kill()
    done = committed(results)
    summary = oneshot(*archive.tag, results)
    assert 0 < done < FILES and (summary["unchanged"], summary["scored"]) == (done, FILES - done)
    assert exported(results, tmp_path) == archive.expected


def test_a_run_outlives_an_actor_and_then_the_store(archive, minio, tmp_path):
    results, metrics = archive.bucket / "shaken", tmp_path / "metrics.prom"
    with slow_run(archive, results, *sets(metrics__file=metrics)) as driver:
        for each in driver.children(recursive=True):
            if "StageActor" in " ".join(each.cmdline()):
                each.kill()
        done = committed(results)
        eventually(lambda: committed(results) > done + 8)
        minio.kill()
        time.sleep(2)
        minio.start()
        output, log = driver.communicate()
    assert "A worker died" in log and "Trying again after" in log
    assert json.loads(output)["scored"] == samples(metrics)["oneshot_tag_files_total", "ok"] == FILES
    assert exported(results, tmp_path) == archive.expected


def test_runs_cannot_overlap_and_one_that_wakes_too_late_commits_nothing(archive, monkeypatch, tmp_path):
    results = archive.bucket / "frozen"
    with slow_run(archive, results) as driver:
        assert f"another run is writing these results (process {driver.pid}" in refused(*archive.tag, results)
        driver.suspend()
        monkeypatch.setattr(lease, "LEASE_SECONDS", 1)
        assert oneshot(*archive.tag, results, *sets(commit_seconds=0))["scored"]
        for _ in range(6):  # until the number that it will try is free again
            oneshot(*archive.tag, results)
        taken_over = Results.open(results).manifest
        driver.resume()
        assert "taken over" in driver.communicate()[1] and driver.returncode == 1
    assert Results.open(results).manifest == taken_over
    assert exported(results, tmp_path) == archive.expected


def test_a_file_that_crashes_its_worker_is_isolated_and_lack_of_memory_is_retried(
    archive, gallery, bucket, monkeypatch, tmp_path
):
    monkeypatch.setattr(scoring, "_TAGGER", faulty.NAME)
    names = ["a", "heavy", "poison", "z"]
    for name, row in zip(names, archive.expected, strict=False):
        (bucket / f"photos/{name}.png").write(Location(row["path"]).read())
    tag = "tag", gallery.model, bucket / "photos", "--out", bucket / "results", *sets(workers=1)
    assert oneshot(*tag)["failed"] == 1
    assert [row["status"] for row in exported(bucket / "results", tmp_path)] == ["ok", "ok", "crashed", "ok"]
    assert oneshot(*tag)["unchanged"] == 4

    (bucket / "photos/poison.png").delete()
    assert oneshot(*tag[:4], bucket / "again")["scored"] == 3


def test_a_tagged_file_keeps_its_tags_if_it_later_crashes_its_worker(model, monkeypatch, tmp_path):
    photo = save_pattern(tmp_path / "corpus/poison.png", 4, 50)
    tag = "tag", model, photo.parent, "--out", tmp_path / "results"
    oneshot(*tag)
    save_pattern(photo, 4, 51)
    monkeypatch.setattr(scoring, "_TAGGER", faulty.NAME)
    assert oneshot(*tag)["kept"] == 1
    assert [row["person"] for row in exported(tmp_path / "results", tmp_path)] == ["person 04"]
