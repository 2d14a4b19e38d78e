import numpy as np

from oneshot_dist.commands.calibrate.decisions import lowest_supported_score
from oneshot_dist.commands.train.stored_settings import naming_goal
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.spec.train import ThresholdSpec
from tests.support.commands import oneshot, refused, sets
from tests.support.fixtures import labelled_shards, name_of
from tests.support.results import night


def test_a_sample_sets_a_threshold_that_holds_on_other_faces(model, gallery, tmp_path):
    known = [(person, name_of(person)) for person in range(31)] * 2
    sample = labelled_shards(tmp_path / "sample", known + [(person, "") for person in range(100, 400)])
    loose = oneshot("calibrate", model, sample, "--precision", 0.9, "--strangers", 0.5)
    assert (loose["version"], loose["known"], loose["strangers"]) == (2, 62, 300)
    assert 0.9 < loose["recall_at_least"] < 1 and loose["review_threshold"] < loose["threshold"]

    others = labelled_shards(tmp_path / "others", known + [(person, "") for person in range(1000, 1600)])
    naming = oneshot("evaluate", model, others)["naming"]
    false_names = naming["named"] - 62
    assert naming["recall"] == 1 and 0 < false_names / 600 <= 0.1 / 0.9

    strict = oneshot("calibrate", model, sample, "--precision", 0.999, *sets(strangers=0.9))
    assert oneshot("evaluate", model, others)["naming"]["precision"] == 1
    assert oneshot("calibrate", model, sample) == strict  # the goal is kept, and nothing changed
    assert (
        "0.999 precision"
        in oneshot("train", *gallery.training, "--out", model, *sets(seed=1))["threshold_basis"]
    )


def test_a_thin_sample_or_the_training_set_changes_nothing(model, gallery, tmp_path):
    thin = labelled_shards(tmp_path / "thin", [(4, name_of(4)), (100, ""), *[(101, "one stranger")] * 30])
    assert "It has 3 people" in (message := refused("calibrate", model, thin)) and "17 more" in message
    assert "trained on these very photos" in refused("calibrate", model, gallery.shards)
    assert Model.open(Location.of(model)).version == 1


def test_decisions_count_for_the_faces_that_they_were_drawn_from():
    faces, right, judged = np.zeros((3, 100), int)
    faces[90], right[90], judged[90] = 5000, 400, 400
    faces[70], right[70], judged[70] = 5000, 1, 1  # one lucky face must not vouch for its whole band
    assert lowest_supported_score(faces, right, judged, naming_goal(ThresholdSpec())) == 0.8
    faces[70], right[70], judged[70] = 60, 15, 20  # a few doubtful faces are made up for
    assert lowest_supported_score(faces, right, judged, naming_goal(ThresholdSpec())) == 0.8
    right[90] = judged[90] = 2000
    assert lowest_supported_score(faces, right, judged, naming_goal(ThresholdSpec())) == 0.4


def test_review_decisions_set_the_threshold(model, tmp_path):
    faces = {f"{number}": [(3, 0.95 if number < 300 else 0.85)] for number in range(400)}
    night(tmp_path / "results", model, faces)
    person = Model.open(Location.of(model)).person(3)["person_id"]

    def judge(numbers):
        lines = [f"{number} 0,{'yes' if number < 300 else 'no'},{person}" for number in numbers]
        (tmp_path / "decisions.csv").write_text("\n".join(["face_id,decision,person_id", *lines]))
        oneshot("review", "import", model, tmp_path / "results", tmp_path / "decisions.csv")

    judge(range(280, 320))
    assert "at least 268 right names" in refused("calibrate", model, tmp_path / "results")
    judge(range(280))
    assert 0.85 < oneshot("calibrate", model, tmp_path / "results")["threshold"] <= 0.95


def test_decisions_on_faces_too_poor_to_name_are_not_counted(model, tmp_path):
    results = tmp_path / "results"
    night(results, model, {"clear": [(3, 0.95)]}, quality=0.9)
    night(results, model, {"blurred": [(3, 0.95)]}, quality=0.1)
    person = Model.open(Location.of(model)).person(3)["person_id"]
    lines = ["face_id,decision,person_id", f"clear 0,yes,{person}", f"blurred 0,no,{person}"]
    (tmp_path / "decisions.csv").write_text("\n".join(lines))
    oneshot("review", "import", model, results, tmp_path / "decisions.csv")
    assert ": 1 decisions, 1 of them" in refused("calibrate", model, results)
