import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oneshot_dist.errors import OneShotError
from oneshot_dist.faces.pairs import Pairs, parse_pairs
from oneshot_dist.files.insightface_bin import read_bin
from oneshot_dist.files.storage import Location
from oneshot_dist.recognize.calibration.verification import verify
from tests.support.commands import oneshot, refused, sets
from tests.support.patterns import save_pairs


def measured(cosines, same, folds):
    features = np.array([[1, 0], *([each, (1 - each**2) ** 0.5] for each in cosines)])
    sides = np.array([[0, 1 + pair] for pair in range(len(same))])
    return verify(features, Pairs(features, sides, np.array(same), folds))


def test_each_fold_is_judged_by_a_threshold_from_the_others():
    # Alone, either fold could be split perfectly.
    assert measured([0.9, 0.7, 0.3, 0.1], [True, False, True, False], 2)["accuracy"] == 0.5


@given(st.integers(0, 999))
def test_tar_is_the_best_that_keeps_to_the_far(seed):
    same = np.arange(300) % 3 == 0
    cosines = np.random.default_rng(seed).uniform(0, 0.6, 300) + 0.3 * same
    found = measured(cosines, same, 10)["tar_at_far"]
    assert list(found) == ["0.1", "0.01"]
    for rate, tar in found.items():
        allowed = [least for least in cosines if np.mean(cosines[~same] >= least) <= float(rate)]
        assert tar == np.mean(cosines[same] >= min(allowed))


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("as_arrays", [False, True])
def test_bin_files_in_each_way_that_they_are_saved(protocol, as_arrays, tmp_path):
    images, same = [b"\xff\xd8\x80" + bytes([each]) for each in range(6)], [True, False, True]
    forms = [(images, same), (images, list(np.array(same)))]
    if as_arrays:
        forms = [([np.frombuffer(each, np.uint8)[:, None].copy() for each in images], np.array(same))]
    for form in forms:
        (tmp_path / "a.bin").write_bytes(pickle.dumps(form, protocol))
        assert read_bin(Location.of(tmp_path / "a.bin")) == (images, same)


def test_a_bin_file_runs_no_code(gallery, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "a.bin").write_bytes(pickle.dumps(([MakesFolder()], [])))
    assert "a.bin: not an InsightFace" in refused("verify", gallery.model, tmp_path / "a.bin")
    assert not (tmp_path / "made").exists()


def test_a_bin_file_with_an_onnx_embedder(gallery, tmp_path):
    pairs = save_pairs(tmp_path / "pairs.bin")
    summary = oneshot("verify", gallery.root / "embedder.onnx", pairs, *sets(mirror=True))
    assert (summary["pairs"], summary["accuracy"], summary["tar_at_far"]) == (40, 1, {"0.1": 1})


@pytest.mark.parametrize(
    ("text", "cause"), [("10 300\nAnn 1 2", "promises 6000 pairs"), ("Ann 1 2\n\nAnn 1 Bob", "line 3")]
)
def test_a_wrong_list_is_named(text, cause):
    with pytest.raises(OneShotError, match=f"pairs.txt.*{cause}"):
        parse_pairs(text, "pairs.txt")


def test_some_of_lfws_own_pairs(assets, yunet, tmp_path):
    lines = (assets / "data/lfw/pairs.txt").read_text().splitlines()
    assert len(parse_pairs("\n".join(lines), "")[1]) == 6000
    chosen = [line for pair in zip(lines[1:21], lines[301:321], strict=True) for line in pair]
    (tmp_path / "pairs.txt").write_text("\ufeff" + "\r\n".join(chosen))
    command = "verify", assets / "models/sface.onnx", tmp_path / "pairs.txt", "--detector", yunet
    assert "say where the photos are" in refused(*command)
    (tmp_path / "lfw").symlink_to(assets / "data/lfw/photos")
    assert oneshot(*command)["accuracy"] >= 0.95
