from collections import Counter

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.shards.shard_set import Shards
from tests.support.commands import oneshot, refused, sets


def test_the_n_tuple_paper_on_orl(assets):
    errors = oneshot("reproduce", "n-tuple", assets / "data/orl")
    assert errors["splits"] == 20 and max(errors["continuous"], errors["compiled"]) <= 4.8
    assert errors["standard"] > 2 * errors["continuous"] and 2 < errors["nearest_neighbour"] < 5


def photos(folder):
    shards = Shards.open(Location.of(folder))
    indexes = (shard.read_index(shards.root, ["path"]) for shard in shards.manifest.shards)
    return {path for index in indexes for path in index["path"].to_pylist()}


def test_the_one_shot_protocol_splits_trains_and_resumes(gallery, tmp_path):
    small = sets(network__architecture="resnet18", network__width=4, phase_one__steps=25, phase_two__steps=25)
    small += sets(
        phase_one__batch_size=32, phase_two__batch_size=32, phase_one__learning_rate=0.03, device="cpu"
    )
    methods = [f"--method={name}" for name in ("centre-loss", "direct-train", "default")]
    command = ["reproduce", "one-shot", gallery.shards, "--out", tmp_path, "--seeds", 1, "--low-shot", 10]
    found = oneshot(*command, *small, *methods)["methods"]
    assert found["default"]["mean"]["top1"] > 30 and found["centre-loss"]["mean"]["verification"] > 60
    assert "verification" not in found["direct-train"]["mean"]  # it trained on the people in the pairs
    assert found["direct-train"]["published"]["coverage_at_99"] == 15.25

    train, test = photos(tmp_path / "seed-0/train"), photos(tmp_path / "seed-0/test")
    assert not train & test and train | test == photos(gallery.shards)
    assert Counter(Counter(path.split("/")[-2] for path in train).values()) == {1: 10, 5: 16}

    versions = list(tmp_path.glob("seed-0/model/commits/*"))
    assert oneshot(*command, *small, *methods)["methods"] == found
    assert list(tmp_path.glob("seed-0/model/commits/*")) == versions
    assert "expected one of" in refused(*command, "--method", "magic")
