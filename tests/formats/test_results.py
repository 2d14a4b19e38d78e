import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oneshot_dist.commands.tag import planning
from oneshot_dist.errors import BusyError, OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.changes import read_changes
from oneshot_dist.formats.results.compaction import grow_buckets
from oneshot_dist.formats.results.run import running
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import read_tags
from tests.support.commands import oneshot, refused, sets
from tests.support.results import night

faces = st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0.0, 0.8, 0.99])), min_size=1, max_size=2)
names = st.sampled_from("abcdef")
nights = st.tuples(st.dictionaries(names, faces), st.sets(names), st.sampled_from([0.7, 0.9]), st.booleans())


def with_threshold(model, value):
    threshold = model.manifest.threshold.model_copy(update={"value": value})
    return model.draft("", threshold=threshold)


def named(results):
    return {row["face_id"]: row["person_id"] for tags in read_tags(results) for row in tags.to_pylist()}


@settings(max_examples=25)
@given(st.lists(nights, min_size=1, max_size=5))
def test_any_nights_leave_the_last_word_and_a_feed_that_catches_up_from_any_run(
    gallery, tmp_path_factory, story
):
    root, model = Location.of(tmp_path_factory.mktemp("nights")), Model.open(Location.of(gallery.model))
    ids, stored, copies = model.people()["person_id"].to_pylist(), {}, {0: {}}
    for files, gone, threshold, grows in story:
        run = night(root, with_threshold(model, threshold), files, sorted(gone))
        stored = {name: faces for name, faces in (stored | files).items() if name not in gone}
        if grows:
            with running(root) as turn:
                grow_buckets(turn.results, 2 * len(turn.results.buckets)), turn.commit()
        copies[run] = {
            f"{name} {number}": ids[row] if score >= threshold else None
            for name, faces in stored.items()
            for number, (row, score) in enumerate(faces)
        }
        assert named(Results.open(root)) == copies[run]
    for since, copy in copies.items():
        copy = dict(copy)
        feed = [row for table in read_changes(Results.open(root), since) for row in table.to_pylist()]
        tags = {entry for entry in copy.items() if entry[1]}
        for row in feed:
            tag = row["face_id"], row["person_id"]
            if row["change"] == "retracted":
                tags.discard(tag)
                if not row["person_id"]:
                    copy.pop(row["face_id"], None)
                elif copy.get(row["face_id"]) == row["person_id"]:
                    copy[row["face_id"]] = None
            else:
                copy[row["face_id"]] = row["person_id"]
                tags |= {tag} if row["person_id"] else set()
        assert copy == copies[run] and tags == {entry for entry in copy.items() if entry[1]}
        assert since != run or not feed


def test_the_feed_replaces_a_row_whose_candidate_was_renamed_or_erased(model, tmp_path):
    def candidates_since(run):
        feed = read_changes(Results.open(Location.of(tmp_path / "results")), run)
        return [(row["change"], row["candidate"]) for table in feed for row in table.to_pylist()]

    first = night(tmp_path / "results", model, {"stranger.jpg": [(4, 0.0)]})
    opened = Model.open(Location.of(model))
    opened.record_use("results", Location.of(tmp_path / "results"))
    person_id = opened.person(4)["person_id"]
    oneshot("people", "rename", model, person_id, "Renamed")
    assert candidates_since(first) == [("added", "Renamed")]
    oneshot("people", "erase", model, person_id, "--yes")
    assert candidates_since(first + 1) == [("added", None)]


def test_many_nights_leave_few_files(gallery, tmp_path):
    (tmp_path / "parts").mkdir(), (tmp_path / "parts/mine.txt").touch()
    for number in range(64):
        night(tmp_path, gallery.model, {f"{number}-{index}": [(0, 0.9)] for index in range(3)})
    results = Results.open(Location.of(tmp_path))
    assert len(named(results)) == 192 and len(results.manifest.buckets[0].parts) <= 6
    assert len(list(tmp_path.glob("parts/*.detections.*"))) <= 12 and (tmp_path / "parts/mine.txt").exists()
    assert len(list(tmp_path.glob("commits/*"))) <= 11 and len(results.manifest.changes) == 63


def test_a_run_that_was_taken_over_commits_nothing(gallery, anywhere):
    night(anywhere, gallery.model, {"a": [(0, 0.9)]})
    with pytest.raises(BusyError, match="taken over"), running(anywhere) as first:
        with running(anywhere, take_over=True):
            pass
        before = {file.url for file in (anywhere / "parts").files()}
        first.results.append(0, first.results.read(0)), first.commit()
    assert list(named(Results.open(anywhere))) == ["a 0"]
    assert {file.url for file in (anywhere / "parts").files()} == before


def test_a_listing_that_lacks_most_files_retracts_nothing_unless_told(gallery, tmp_path, monkeypatch):
    night(
        tmp_path / "results",
        gallery.model,
        {f"{number}.jpg": [(0, 0.9)] for number in range(3000)},
        stamp="s",
    )
    monkeypatch.setattr(planning, "FILES_A_BUCKET", 2)
    (tmp_path / "list.csv").write_text(
        "path,size,etag\n" + "".join(f"/corpus/{index % 9}.jpg,1,s\n" for index in range(10))
    )
    command = "tag", gallery.model, tmp_path / "list.csv", "--out", tmp_path / "results"
    assert "lacks 2,991 of the 3,000 files" in refused(*command)
    for choice, removed in (("never", 0), ("always", 2991)):
        summary = oneshot(*command, *sets(retract=choice))
        assert (summary["unchanged"], summary["removed"]) == (9, removed)
    assert (
        len((results := Results.open(Location.of(tmp_path / "results"))).buckets) == 8
        and len(named(results)) == 9
    )

    oneshot("export", tmp_path / "results", "--since", summary["run"] - 1, "--out", tmp_path / "feed.jsonl")
    feed = list(map(json.loads, (tmp_path / "feed.jsonl").read_text().splitlines()))
    assert all(row["change"] == "retracted" for row in feed)
    assert sorted(bool(row["person"]) for row in feed) == [False] * 2991 + [True] * 2991


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"format": "oneshot-results", "format_version": 3}', "newer oneshot-dist"),
        ('{"format": "one', "damaged"),
    ],
)
def test_an_unreadable_commit_is_named(content, cause, tmp_path):
    root = Location.of(tmp_path)
    (root / "commits/00000001.json").write(content.encode())
    with pytest.raises(OneShotError, match=rf"00000001\.json: .*{cause}"):
        Results.open(root)
