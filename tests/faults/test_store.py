"""A store that drops connections, stalls, or refuses the keys."""

import itertools
import os
import re
import time
from contextlib import contextmanager

import pytest

from oneshot_dist.errors import OutageError
from oneshot_dist.files import retries
from oneshot_dist.files.storage import s3, s3_requests
from tests.support.commands import exported, oneshot, refused
from tests.support.fixtures import upload
from tests.support.patterns import SIZE
from tests.support.proxy import faulty_relay

CROPS = "--detector", "none", "--size", SIZE


@pytest.fixture
def through(minio, monkeypatch):
    @contextmanager
    def relayed(fault, **environment):
        with faulty_relay(fault) as url, monkeypatch.context() as patch:
            for name, value in (environment | {"AWS_ENDPOINT_URL": url}).items():
                patch.setenv(name, value)
            for name, value in {"PATIENCE_SECONDS": 3, "SILENCE_SECONDS": 1}.items():
                patch.setattr(s3_requests, name, value)
            patch.setattr(retries, "_gave_up_at", -1e9)
            s3_requests._filesystem.cache_clear()
            try:
                yield
            finally:
                s3_requests._filesystem.cache_clear()

    return relayed


def test_every_stage_outlasts_dropped_connections(gallery, bucket, through, tmp_path):
    upload(gallery.root / "photos", bucket / "photos")
    requests, training = itertools.count(1), gallery.training[1:]
    with through(lambda _: None if next(requests) % 9 else "drop"):
        assert oneshot("ingest", bucket / "photos", "--out", bucket / "shards", *CROPS)["images"] == 141
        oneshot("train", bucket / "shards", "--out", bucket / "model", *training)
        oneshot("evaluate", bucket / "model", bucket / "shards", "--report", bucket / "report.html")
        oneshot("tag", bucket / "model", bucket / "photos", "--out", bucket / "results")
        rows = exported(bucket / "results", tmp_path)
    assert len(rows) == 141 and all(row["path"].split("/")[-2] == row["person"] for row in rows)


def test_a_stalled_store_stops_an_ingest_which_then_resumes(gallery, bucket, through):
    ingest = "ingest", gallery.root / "photos", "--out", bucket / "shards", *CROPS
    with through(lambda request: b"shard-000001" in request and "stall"):
        message = refused(*ingest)
    assert message.startswith(f"{bucket}/shards/shard-000001.tar") and "It did not pass" in message
    asked = []
    with through(asked.append):
        assert oneshot(*ingest)["images"] == 141
    assert not [each for each in asked if each.startswith(b"PUT") and b"shard-000000" in each]


def test_a_fault_late_in_a_slow_request_is_still_tried_again(bucket, through, monkeypatch):
    def slow_then_dropped(request):
        if not asked:
            asked.append(time.sleep(0.5))
            return "drop"
        return None

    asked = []
    with through(slow_then_dropped), monkeypatch.context() as patch:
        patch.setattr(s3_requests, "PATIENCE_SECONDS", 0.1)
        (bucket / "file").write(b"whole")
    assert (bucket / "file").read() == b"whole"


def test_a_fault_in_a_long_upload_sends_only_its_part_again(bucket, through, monkeypatch):
    monkeypatch.setattr(s3, "_PART_BYTES", 5 << 20)  # S3 takes no smaller parts.
    data, parts, completions = os.urandom(11 << 20), [], []

    def drop_one_part_and_the_completion(request):
        if part := re.match(rb"PUT \S*partNumber=(\d)", request):
            parts.append(int(part[1]))
            return "drop" if parts[-1] == 2 and parts.count(2) == 1 else None
        completions.extend(re.findall(rb"^POST \S*uploadId", request))
        return "drop" if request.startswith(b"POST") and len(completions) == 1 else None

    with through(drop_one_part_and_the_completion), monkeypatch.context() as patch:
        patch.setattr(s3_requests, "SILENCE_SECONDS", 15)
        (bucket / "file").write(data)
    assert sorted(parts) == [1, 2, 2, 3] and len(completions) == 2 and (bucket / "file").read() == data


@pytest.mark.parametrize("ask", ["is_file", "is_folder", "entry", "children", "read"])
def test_no_question_takes_an_outage_for_absence(bucket, through, ask, monkeypatch):
    with through(lambda _: "drop"), monkeypatch.context() as patch, pytest.raises(OutageError):
        patch.setattr(s3_requests, "PATIENCE_SECONDS", 0.1)
        getattr(bucket / "missing", ask)()


def test_an_outage_or_a_wrong_key_is_never_taken_for_a_missing_file(gallery, bucket, through, tmp_path):
    (bucket / "list.csv").write(b"path\na.png")
    tag = "tag", gallery.model, bucket / "list.csv", "--out", tmp_path
    with through(lambda _: "stall"):
        assert "It did not pass" in refused(*tag)
    with through(lambda _: None, AWS_SECRET_ACCESS_KEY="wrong-key"):
        assert "SignatureDoesNotMatch" in refused(*tag)
    assert "NoSuchBucket" in refused("people", "list", "s3://no-such-bucket/model")
