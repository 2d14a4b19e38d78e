"""An ONNX embedder is given the range and channel order that it expects, whoever exported it."""

import shutil
from types import SimpleNamespace
from typing import get_args

import cv2
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import torch

from oneshot_dist.commands.train.data.trial_faces import trial_faces
from oneshot_dist.commands.train.planning import Inputs
from oneshot_dist.errors import OneShotError
from oneshot_dist.faces.onnx.embedder import OnnxEmbedder
from oneshot_dist.faces.onnx.pixel_formats import PIXEL_FORMATS, record_format
from oneshot_dist.faces.onnx.pixel_trial import FacePair, choose_pixel_format
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.embedders import OnnxFile
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.shards.shard_set import Shards
from oneshot_dist.nn.iresnet import IResNet
from oneshot_dist.nn.resnet import ResNet
from oneshot_dist.nn.to_onnx import export_network
from oneshot_dist.recognize.embedder import Embedder
from oneshot_dist.spec.train import EmbedderPixels, TrainSpec
from tests.support.commands import oneshot, refused, sets
from tests.support.onnx_embedders import adaface_shaped, sface_taking, wrapped_as_the_first_release_did
from tests.support.patterns import SIZE, pattern, pooling_embedder, save_pairs, save_pattern

CROPS = np.stack([pattern(person, 0) for person in range(5)])


def train(shards, embedder, out, **settings):
    oneshot("train", shards, "--embedder", embedder, "--out", out, *sets(phase_two__imprint=True, **settings))
    return Model.open(Location.of(out))


def written(file, data):
    file.write_bytes(data)
    return file


def export(model, file):
    oneshot("model", "export", model, "--out", file)
    return file


def no_faces():
    pytest.fail("the format should be known without a trial")


def as_insightface_embeds(file, rgb_crops):
    """Follows InsightFace's ArcFaceONNX, which tells the range from the names of the first eight nodes."""
    names = [node.name for node in onnx.load(file).graph.node[:8]]
    subtracts = any(name.startswith(("Sub", "_minus")) for name in names)
    multiplies = any(name.startswith(("Mul", "_mul")) for name in names)
    mean, deviation = (0, 1) if subtracts and multiplies else (127.5, 127.5)
    blob = cv2.dnn.blobFromImages(list(rgb_crops), 1 / deviation, mean=(mean,) * 3)
    session = onnxruntime.InferenceSession(file)
    (features,) = session.run(None, {session.get_inputs()[0].name: blob})
    return features


@pytest.fixture(scope="module")
def patterns(tmp_path_factory):
    """A dozen pattern people, and a model of them that needs no Ray to train."""
    root = tmp_path_factory.mktemp("patterns")
    for person in range(12):
        for photo in range(1 + person % 3):
            save_pattern(root / f"photos/person {person}/{photo}.png", person, photo)
    oneshot("ingest", root / "photos", "--out", root / "shards", "--detector", "none", "--size", SIZE)
    train(root / "shards", written(root / "embedder.onnx", pooling_embedder()), root / "model")
    return SimpleNamespace(root=root, shards=root / "shards", model=root / "model")


@pytest.fixture(scope="module")
def lfw_shards(assets, yunet, tmp_path_factory):
    """Two photos of each of 64 people."""
    root = tmp_path_factory.mktemp("lfw")
    folders = sorted({photo.parent for photo in (assets / "data/lfw/photos").glob("*/*_0002.jpg")})
    for folder in folders[::20][:64]:
        (root / "photos" / folder.name).mkdir(parents=True)
        for photo in sorted(folder.iterdir())[:2]:
            shutil.copy(photo, root / "photos" / folder.name)
    oneshot("ingest", root / "photos", "--out", root / "shards", "--detector", yunet)
    return root / "shards"


def test_our_export_is_read_back_as_the_same_embedder(patterns, tmp_path):
    exported = export(patterns.model, tmp_path / "exported.onnx")
    metadata = {entry.key: entry.value for entry in onnx.load(exported).metadata_props}
    assert metadata == {"oneshot.pixel_range": "-1,1", "oneshot.channel_order": "RGB"}

    first = train(patterns.shards, patterns.root / "embedder.onnx", tmp_path / "first")
    second = train(patterns.shards, exported, tmp_path / "second")
    everyone = np.arange(first.classes)
    np.testing.assert_allclose(second.centres(everyone), first.centres(everyone), atol=1e-2)
    summary = oneshot("verify", exported, save_pairs(tmp_path / "pairs.bin"))
    assert (summary["embedder_pixels"], summary["accuracy"]) == ("signed", 1)


def test_metadata_is_trusted_unless_the_setting_overrides_it():
    model = onnx.load_from_string(pooling_embedder())
    record_format(model, "unit_bgr")
    assert choose_pixel_format(OnnxEmbedder(model.SerializeToString(), ""), no_faces) == "unit_bgr"
    assert choose_pixel_format(OnnxEmbedder(model.SerializeToString(), "", "raw"), no_faces) == "raw"
    model.metadata_props[0].value = "3,4"
    with pytest.raises(OneShotError, match=r"odd\.onnx: .*unknown pixel format"):
        OnnxEmbedder(model.SerializeToString(), "odd.onnx")


@pytest.mark.parametrize(
    "exported",
    [
        lambda: wrapped_as_the_first_release_did(pooling_embedder()),
        lambda: export_network(ResNet(18, 4), SIZE),
        lambda: export_network(IResNet(18, 4, SIZE), SIZE),
    ],
    ids=["imported", "resnet", "iresnet"],
)
def test_exports_of_the_first_release_are_known_without_metadata(exported):
    assert choose_pixel_format(OnnxEmbedder(exported(), ""), no_faces) == "signed"


@pytest.mark.parametrize("pixels", PIXEL_FORMATS)
def test_every_format_is_stored_applied_and_exported(pixels, patterns, tmp_path):
    assert pixels in get_args(get_args(EmbedderPixels)[0])
    file = written(tmp_path / "given.onnx", pooling_embedder(scales_inside=False))
    train(patterns.shards, file, tmp_path / "model", embedder_pixels=pixels)
    cells = CROPS[:, ::4, ::4, ::-1] if pixels.endswith("_bgr") else CROPS[:, ::4, ::4]
    cells = cells.transpose(0, 3, 1, 2).reshape(len(CROPS), -1).astype(float)
    expected = {"raw": cells, "signed": cells / 127.5 - 1, "unit": cells / 255}[pixels.removesuffix("_bgr")]

    embedder = Embedder.of_onnx(OnnxEmbedder(file.read_bytes(), "", pixels), SIZE, "", "cpu")
    np.testing.assert_allclose(embedder(CROPS), expected, atol=1e-3)
    exported = export(tmp_path / "model", tmp_path / "exported.onnx")
    np.testing.assert_allclose(as_insightface_embeds(exported, CROPS), expected, atol=1e-3)


def test_insightface_reads_our_export_of_sface_rightly(real, assets, tmp_path):
    crop = cv2.resize(cv2.imread(str(real.photo(real.people[0]))), (112, 112))
    expected = cv2.FaceRecognizerSF.create(str(assets / "models/sface.onnx"), "").feature(crop)
    exported = export(real.model, tmp_path / "exported.onnx")
    np.testing.assert_allclose(as_insightface_embeds(exported, [crop[..., ::-1].copy()]), expected, atol=1e-3)


def test_an_adaface_export_trains_and_is_exported_with_one_output(patterns, tmp_path):
    network, data = adaface_shaped(SIZE)
    model = train(patterns.shards, written(tmp_path / "adaface.onnx", data), tmp_path / "model")
    assert (model.manifest.embedder.pixels, model.manifest.dims) == ("signed_bgr", 64)
    with torch.no_grad():
        expected, _ = network(
            torch.tensor(CROPS[..., ::-1] / 127.5 - 1).float().permute(0, 3, 1, 2).contiguous()
        )
    exported = export(tmp_path / "model", tmp_path / "exported.onnx")
    np.testing.assert_allclose(as_insightface_embeds(exported, CROPS), expected, atol=1e-4)


def test_the_feature_is_the_only_output_that_is_a_vector():
    def embedder(first_output):
        model = onnx.parser.parse_model(f"""<ir_version: 7, opset_import: ["" : 13]>
            g (float[N, 3, 4, 4] x) => (float[N, M] other, float[N, 48] y) {{
                y = Flatten (x)
                other = {first_output}
            }}""")
        return OnnxEmbedder(model.SerializeToString(), "two.onnx")

    assert embedder("ReduceL2 <axes = [1]> (y)")(CROPS[:, :4, :4]).shape == (5, 48)
    with pytest.raises(OneShotError, match=r"two\.onnx: .*one output that is a vector, and this has 2"):
        embedder("Relu (y)")


@pytest.mark.parametrize("pixels", ["raw", "signed_bgr", "unit"])
def test_train_finds_a_format_from_labelled_faces(pixels, lfw_shards, assets, tmp_path, capsys):
    file = written(tmp_path / "given.onnx", sface_taking(assets / "models/sface.onnx", pixels))
    inputs = Inputs(TrainSpec(shards=str(lfw_shards), out=str(tmp_path / "model"), embedder=str(file)))
    assert inputs.imported.pixels == pixels
    assert f"embedder_pixels={pixels})" in capsys.readouterr().err


def test_one_photo_of_each_person_is_enough(lfw_shards, assets):
    pairs = [
        FacePair.of([crop]) for pair in trial_faces(Shards.open(Location.of(lfw_shards))) for crop in pair
    ]
    embedder = OnnxEmbedder(sface_taking(assets / "models/sface.onnx", "raw_bgr"), "")
    assert choose_pixel_format(embedder, lambda: pairs[0::2] + pairs[1::2]) == "raw_bgr"


@pytest.mark.parametrize("people", [0, 1, 2, 3, 40])
def test_the_conventional_format_stands_when_the_faces_cannot_tell(people, capsys):
    # Pooling treats the channels alike, so no faces can tell their order.
    pairs = [FacePair(pattern(person, 0), pattern(person, 1)) for person in range(people)]
    assert choose_pixel_format(OnnxEmbedder(pooling_embedder(), ""), lambda: pairs) == "raw"
    assert "did not rule out" in capsys.readouterr().err


def misleading_embedder(folder):
    """Takes -1 to 1, though it starts with arithmetic, and has neither metadata nor our exports' names."""
    data = wrapped_as_the_first_release_did(pooling_embedder()).replace(b"signed_data", b"some_pixels")
    return written(folder / "misleading.onnx", data)


def test_verify_tries_the_formats_unless_it_is_told_one(patterns, tmp_path):
    file, pairs = misleading_embedder(tmp_path), save_pairs(tmp_path / "pairs.bin")
    assert oneshot("verify", file, pairs)["embedder_pixels"] == "signed"
    assert oneshot("verify", file, pairs, *sets(embedder_pixels="raw"))["embedder_pixels"] == "raw"
    assert "is for an ONNX file" in refused("verify", patterns.model, pairs, *sets(embedder_pixels="raw"))


def test_only_a_training_that_was_misread_loses_its_identity(patterns, tmp_path):
    def identity(embedder):
        spec = TrainSpec(shards=str(patterns.shards), out=str(tmp_path / "model"), embedder=str(embedder))
        return Inputs(spec).identity("phase_two")

    # The first release recorded "auto" for each of these, and gave the last one the wrong range.
    assert identity(patterns.root / "embedder.onnx")["embedder_pixels"] == "auto"
    assert identity("pixels")["embedder_pixels"] == "auto"
    assert identity(misleading_embedder(tmp_path))["embedder_pixels"] == "signed"


def test_a_record_of_the_first_release_dumps_unchanged_and_so_keeps_its_embedder_id():
    record = {
        "kind": "onnx",
        "file": {"path": "files/a.onnx", "sha256": "a"},
        "pixels": "raw",
        "crop_size": 112,
    }
    assert OnnxFile.model_validate(record).model_dump() == record
