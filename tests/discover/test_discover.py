import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oneshot_dist.commands.discover import grouping
from oneshot_dist.commands.discover.suggestions import suggest_names
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model import threshold
from oneshot_dist.formats.results.groups import faces_of_group
from oneshot_dist.formats.results.snapshot import Results
from tests.support.commands import exported, oneshot, read_csv, refused
from tests.support.fixtures import name_of
from tests.support.patterns import save_pattern
from tests.support.synthetic_faces import synthetic_faces


def partition(labels):
    members = defaultdict(set)
    for face, label in enumerate(labels):
        members[label].add(face)
    return {frozenset(faces) for faces in members.values()}


@pytest.mark.parametrize("exact_up_to", [10_000, 0], ids=["all pairs", "approximate"])
@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_well_separated_people_are_found_exactly(exact_up_to, seed):
    vectors, people = synthetic_faces([40, 9, 3, *[5] * 20, *[1] * 100], 512, 0.75, seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grouping, "_EXACT_UP_TO", exact_up_to)
        groups = grouping.group_vectors(vectors)
    # A face that appears only once may still join a group by chance.
    recurs = np.bincount(people)[people] > 1
    assert partition(groups.group[recurs]) == partition(people[recurs]) and not groups.is_duplicate.any()
    assert np.isin(groups.group[~recurs], groups.group[recurs]).sum() <= 2


def test_a_chain_of_similar_faces_does_not_join_two_people():
    vectors, people = synthetic_faces([20, 20, *[1] * 50], 512, 0.75, 0)
    between = vectors[people == 0][0] + vectors[people == 1][0]
    groups = grouping.group_vectors(np.vstack([vectors, between / np.linalg.norm(between)])).group
    assert partition(groups[:-1]) == partition(people)


def test_the_most_frequent_stranger_comes_first_and_copies_count_once(model, tmp_path, monkeypatch):
    monkeypatch.setattr(threshold, "_DUPLICATE", 0.995)  # Two photos of one pattern are unusually alike.
    corpus, results = tmp_path / "corpus", tmp_path / "results"
    for person, photos in {100: 4, 101: 2, 102: 1, 3: 5, **dict.fromkeys(range(110, 130), 1)}.items():
        for photo in range(photos):
            save_pattern(corpus / f"{person}/{photo}.png", person, 50 + photo)
    for copy in range(6):
        shutil.copy(corpus / "101/0.png", corpus / f"101/copy {copy}.png")
    tag = "tag", model, corpus, "--out", results
    oneshot(*tag)
    assert "with --index" in refused("discover", results)

    oneshot(*tag, "--index")
    summary = oneshot("discover", results, "--out", tmp_path / "groups.csv")
    groups = summary["most_frequent"]
    assert [(Path(group["path"]).parent.name, group["pictures"], group["faces"]) for group in groups] == [
        ("100", 4, 4),
        ("101", 2, 8),
    ]
    rows = read_csv(tmp_path / "groups.csv")
    assert [row["group"] for row in rows] == [groups[0]["group"]] * 4 + [groups[1]["group"]] * 8
    assert list(rows[0])[:3] == ["group", "path", "face_id"]
    assert len(faces_of_group(Results.open(Location.of(results)), groups[1]["group"])) == 2

    (tmp_path / "no.csv").write_text(
        f"face_id,decision,person\n{rows[0]['face_id']},confirmed,{name_of(5)}\n"
    )
    oneshot("review", "import", model, results, tmp_path / "no.csv")
    add = "people", "add", model, "--results", results, "--group", groups[0]["group"], "--name", "Regular"
    assert oneshot(*add)["photos"] == 3
    oneshot(*tag)
    assert [row["person"] for row in exported(results, tmp_path)].count("Regular") == 3
    assert oneshot("discover", results)["most_frequent"] == groups[1:]

    for command in (("people", "erase", model, name_of(3), "--yes"), (*tag, "--no-index")):
        oneshot("discover", results), oneshot(*command)
        assert not (results / "groups.parquet").exists()


def test_results_in_which_everyone_is_named_have_no_groups(model, tmp_path):
    save_pattern(tmp_path / "corpus/a.png", 3, 50)
    oneshot("tag", model, tmp_path / "corpus", "--out", tmp_path / "results", "--index")
    assert oneshot("discover", tmp_path / "results", "--out", tmp_path / "groups.csv")["groups"] == 0
    save_pattern(tmp_path / "corpus/b.png", 100, 50)
    oneshot("tag", model, tmp_path / "corpus", "--out", tmp_path / "results")
    assert oneshot("discover", tmp_path / "results")["unnamed_faces"] == 1


def test_a_name_is_suggested_only_where_captions_agree_on_one():
    def face(group, caption, persons=None, region=None, others=None):
        labels = {"persons_in_image": persons, "region_name": region, "others": others}
        return {"group": group, "caption": caption and f"{caption} (Daily Planet)"} | labels

    faces = [
        face("agreed", "Minister Ursula von der Leyen's visit"),
        face("agreed", "Ursula von der Leyen, Ada Lovelace and guests"),
        face("agreed", "A crowd"),
        *[face("a couple", "Pierre Curie and Marie Curie")] * 2,
        *[face("a spouse", "Ada Lovelace with William King", others=["ADA LOVELACE"])] * 2,
        face("listed", None, persons=["Émile Zola"]),
        face("listed", None, region="Emile Zola"),
        *[face("no name", "at the station")] * 2,
        *[face(None, "a street")] * 20,
    ]
    assert suggest_names(pa.Table.from_pylist(faces)) == {
        "agreed": "Ursula von der Leyen",
        "a spouse": "William King",
        "listed": "Emile Zola",
    }
