import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from oneshot_dist.commands.evaluate.measures import most_answers
from tests.support.commands import oneshot, sets
from tests.support.fixtures import BASE, labelled_shards, name_of
from tests.support.patterns import SIZE, save_pattern


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 6)), max_size=25), st.sampled_from([0.5, 0.75, 0.99]))
def test_coverage_is_that_of_the_best_threshold(faces, precision):
    answers = [[right for right, score in faces if score >= threshold] for _, threshold in faces]
    expected = max(
        ((len(each), sum(each)) for each in answers if sum(each) / len(each) >= precision), default=(0, 0)
    )
    correct, scores = (
        np.array([each[0] for each in faces], bool),
        np.array([each[1] for each in faces], float),
    )
    assert most_answers(correct, scores, precision) == expected


def test_two_scorers_on_ray_give_the_same_report(gallery, tmp_path):
    evaluate = "evaluate", gallery.model, gallery.shards, "--report", tmp_path / "report.html"
    here, on_ray = oneshot(*evaluate), oneshot(*evaluate, *sets(scorers=2))
    assert on_ray["mlr"] == here["mlr"]


def test_groups_strangers_and_skipped_photos_are_counted_rightly(gallery, tmp_path):
    shown_and_labelled = [
        *((person, name_of(person)) for person in (3, 4, 5, BASE, BASE + 1, BASE + 2)),
        (6, name_of(7)),  # a wrong label, so a wrong answer
        (100, ""),
        (101, "someone the model lacks"),
        (8, ""),  # a "stranger" who will be named
    ]
    lines = ["path,person", f"missing.png,{name_of(BASE + 3)}"]
    for person, name in shown_and_labelled:
        save_pattern(tmp_path / f"{person}.png", person, 50)
        lines.append(f"{person}.png,{name}")
    (tmp_path / "test.csv").write_text("\n".join(lines))
    oneshot(
        "ingest", tmp_path / "test.csv", "--out", tmp_path / "shards", "--detector", "none", "--size", SIZE
    )

    summary = oneshot("evaluate", gallery.model, tmp_path / "shards")
    assert (summary["known"], summary["strangers"], summary["skipped"]) == (8, 3, 1)
    for classifier in ("mlr", "ntuple", "knn", "hybrid", "softmax"):
        base, low_shot = summary[classifier]["base"], summary[classifier]["low_shot"]
        assert (base["photos"], base["top1"]) == (4, 0.75)
        assert low_shot == {"photos": 4, "top1": 0.75, "coverage_at_99": 0.75, "coverage_at_99_9": 0.75}
    assert summary["naming"] == {
        "threshold": gallery.trained["threshold"],
        "named": 8,
        "precision": 0.75,
        "recall": 0.75,
        "review": 0,
    }


def test_the_report_stands_alone_in_a_browser_and_names_stay_text(gallery, browser, tmp_path):
    shards = labelled_shards(tmp_path, [(0, name_of(1)), (2, name_of(2)), (BASE, name_of(BASE)), (99, "")])
    oneshot("evaluate", gallery.model, shards, "--report", tmp_path / "report.html")
    browser.get((tmp_path / "report.html").as_uri())
    text = browser.find_element("tag name", "body").text
    assert f"Candidate: {name_of(0)}" in text and f"Label: {name_of(1)}" in text and "KNN" in text
    images = browser.execute_script("return [...document.images].map(each => [each.alt, each.naturalWidth])")
    titles = ["Base people", "Low-shot people", "Among strangers", "Weight norm of each class"]
    assert [title for title, _ in images] == titles + [""] * 9 and all(width for _, width in images)
    assert not browser.get_log("browser")
