import pyarrow as pa
import pytest
from prometheus_client import CollectorRegistry

from oneshot_dist.errors import OneShotError
from oneshot_dist.storage import Location
from oneshot_dist.store.results import ROWS, Naming, Results, ResultsManifest
from oneshot_dist.store.tables import write_table
from oneshot_dist.store.tags import read_tags
from oneshot_dist.tag.ledger import IDENTITY, Ledger

PATHS = [f"/corpus/{number:02d}.jpg" for number in range(20)]


def start_run(root, model, threshold, paths=PATHS):
    empty = ResultsManifest(corpus="/corpus", min_face=0, namings={}, buckets=[[], [], []])
    results = Results.latest(root) or Results(root, 0, empty)
    people = write_table(root, f"people/{model}", pa.table({"person_id": ["1"], "name": ["Ann"]}))
    results.manifest.namings[model] = Naming(model="", version=int(model), threshold=threshold, people=people)
    files = [{"path": path, "size": 1, "stamp": "", "detector": "", "model": model} for path in paths]
    return Ledger(results, pa.Table.from_pylist(files, ROWS).select(IDENTITY), CollectorRegistry())


def two_faces_each(files):
    face = {"status": "ok", "face_id": "f", "width": 50, "candidate_id": "1"}
    return pa.Table.from_pylist(
        [file | face | {"score": score} for file in files.to_pylist() for score in (0.4, 0.6)], ROWS
    )


def tags(root):
    rows = pa.concat_tables(read_tags(Results.open(root))).sort_by("path").to_pylist()
    return [(row["model_version"], row["person"]) for row in rows]


def test_a_stopped_run_keeps_each_files_own_threshold_and_resumes(anywhere):
    run = start_run(anywhere, "1", 0.5)
    run.add(two_faces_each(run.pending()))
    run.commit(), run.finish()

    stopped = start_run(anywhere, "2", None)
    stopped.add(two_faces_each(stopped.pending()[:5]))
    stopped.commit()
    assert tags(anywhere) == [(2, None)] * 10 + [(1, None), (1, "Ann")] * 15

    resumed = start_run(anywhere, "2", None, PATHS[1:])
    assert resumed.pending()["path"].to_pylist() == PATHS[5:]
    resumed.add(two_faces_each(resumed.pending()))
    resumed.commit(), resumed.finish()
    assert tags(anywhere) == [(2, None)] * 38

    (anywhere / "parts/mine.txt").write(b"a user's own file")
    start_run(anywhere, "2", None, PATHS[1:]).finish()
    assert (anywhere / "parts/mine.txt").exists()
    results = Results.open(anywhere)
    assert results.stored_parts() == results.files_in_use() and len(results.stored_parts()) == 6


def test_of_two_runs_at_once_the_later_commits_nothing(anywhere):
    first, second = start_run(anywhere, "1", 0.5), start_run(anywhere, "2", 0.1)
    for run in (first, second):
        run.add(two_faces_each(run.pending()))
    first.commit()
    with pytest.raises(OneShotError, match="another run"):
        second.commit()
    first.finish()
    assert tags(anywhere) == [(1, None), (1, "Ann")] * 20


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"format": "oneshot-results", "format_version": 2}', "newer oneshot-dist"),
        ('{"format": "one', "damaged"),
    ],
)
def test_an_unreadable_commit_is_named(content, cause, tmp_path):
    root = Location.of(tmp_path)
    (root / "commits/00000001.json").write(content.encode())
    with pytest.raises(OneShotError, match=rf"00000001\.json: .*{cause}"):
        Results.open(root)
