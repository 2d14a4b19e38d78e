import re

import pytest

from oneshot_dist.api import FaceModel
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from tests.support.commands import exported, oneshot, read_csv, refused, sets
from tests.support.patterns import save_pattern
from tests.support.results import night
from tests.support.servers import eventually

AWKWARD = "<b>=1+1</b>"


def decided(results, tmp_path):
    return [(row["decision"], row["person"]) for row in exported(results, tmp_path)]


def test_decisions_go_through_a_browser_and_outlive_new_models(model, gallery, browser, tmp_path):
    results, opened = tmp_path / "results", FaceModel(model)
    opened.add(save_pattern(tmp_path / "one.png", 200, 0), name=AWKWARD)
    for name, person in {"a": 200, "b": 0, "c": 4, "d": 5}.items():
        save_pattern(tmp_path / f"corpus/{name}<i>.png", person, 50)
    oneshot("train", *gallery.training, "--out", model, *sets(threshold__value=0.999))  # so all are in doubt
    tag = "tag", model, tmp_path / "corpus", "--out", results
    assert (
        oneshot(*tag)["review"]
        == oneshot("review", "page", model, results, "--out", tmp_path / "page.html")["faces"]
        == 4
    )

    browser.get((tmp_path / "page.html").as_uri())
    cards = {card.get_attribute("data-path")[-8]: card for card in browser.find_elements("tag name", "form")}
    assert AWKWARD in cards["a"].text and not browser.find_elements("css selector", "b, i")
    assert (
        browser.execute_script("return [...document.images].filter(image => image.naturalWidth).length") == 8
    )
    cards["a"].find_element("css selector", "[value=confirmed]").click()
    cards["b"].find_element("css selector", "[value=rejected]").click()
    cards["c"].find_element("name", "other").send_keys("person 09\n")
    browser.find_element("id", "save").click()
    saved = eventually(lambda: read_csv(tmp_path / "decisions.csv"))
    assert {row["person"] for row in saved} == {AWKWARD, "'=1+1<b>", "person 09"} and not browser.get_log(
        "browser"
    )

    imported = oneshot("review", "import", model, results, tmp_path / "decisions.csv")
    expected = [("confirmed", AWKWARD), ("rejected", None), ("confirmed", "person 09")]
    assert decided(results, tmp_path) == [*expected, ("review", None)]
    oneshot("export", results, "--since", imported["run"] - 1, "--out", tmp_path / "feed.csv")
    assert [row["decision"] for row in read_csv(tmp_path / "feed.csv")] == [
        "confirmed",
        "rejected",
        "confirmed",
    ]

    oneshot("train", *gallery.training, "--out", model, *sets(seed=1))
    assert oneshot(*tag, "--detector", "none")["scored"] == 4
    assert decided(results, tmp_path) == [*expected, ("named", "person 05")]


def test_a_decision_follows_its_face_to_a_new_box_and_can_be_undone(model, tmp_path):
    results, file, name = (
        tmp_path / "results",
        tmp_path / "decisions.csv",
        Model.open(Location.of(model)).person(7)["name"],
    )
    night(results, model, {"a": [(3, 0.0)]}, content="the same")
    file.write_text(f"Decision;Person;Face ID\nYes;{name};a 0\n;;a 0\nno;{name};long gone\n")
    assert oneshot("review", "import", model, results, file)["faces_no_longer_there"] == 1
    night(results, model, {"a": [(3, 0.0)]}, content="the same", face_id="moved", left=13)
    assert decided(results, tmp_path) == [("confirmed", name)]
    # Format 1 stored no signature, so there the landmarks must show that only the caption has changed.
    as_released = {"detector": "yunet", "landmarks": [1.5] * 10}
    night(results, model, {"a": [(3, 0.0)]}, content="the same", signature=None, **as_released)
    night(results, model, {"a": [(3, 0.0)]}, content="with a new caption", face_id="new", **as_released)
    assert decided(results, tmp_path) == [("confirmed", name)]
    night(results, model, {"a": [(3, 0.0)]}, content="another picture", face_id="other")
    assert decided(results, tmp_path) == [("unknown", None)]

    file.write_text(f"face_id,decision,person\nother,confirmed,{name}\nother,undo,\n")
    oneshot("review", "import", model, results, file)
    assert decided(results, tmp_path) == [("unknown", None)]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a 0,maybe,person 05", "line 3: the decision is 'maybe'"),
        ("a 0,yes,Nobody", "line 3: .*nobody called"),
    ],
)
def test_a_wrong_line_is_named_and_nothing_is_imported(line, cause, model, tmp_path):
    night(tmp_path / "results", model, {"a": [(3, 0.0)]})
    (tmp_path / "decisions.csv").write_text(f"face_id,decision,person\na 0,yes,person 04\n{line}\n")
    assert re.search(
        cause, refused("review", "import", model, tmp_path / "results", tmp_path / "decisions.csv")
    )
    assert decided(tmp_path / "results", tmp_path) == [("unknown", None)]


@pytest.mark.parametrize("results_saw_the_merge", [True, False])
def test_a_rejection_after_a_merge_takes_effect(results_saw_the_merge, model, tmp_path):
    results, file, opened = tmp_path / "results", tmp_path / "decisions.csv", Model.open(Location.of(model))
    merged, kept = opened.person(3)["name"], opened.person(4)["name"]
    night(results, model, {"confirmed": [(3, 0.99)], "named": [(3, 0.99)]})
    file.write_text(f"face_id,decision,person\nconfirmed 0,yes,{merged}\n")
    oneshot("review", "import", model, results, file)
    if not results_saw_the_merge:
        results.rename(tmp_path / "unmounted")
    oneshot("people", "merge", model, merged, kept)
    if not results_saw_the_merge:
        (tmp_path / "unmounted").rename(results)

    file.write_text(f"face_id,decision,person\nconfirmed 0,no,{kept}\nnamed 0,no,{kept}\n")
    assert oneshot("review", "import", model, results, file)["rejected"] == 2
    assert decided(results, tmp_path) == [("rejected", None)] * 2
