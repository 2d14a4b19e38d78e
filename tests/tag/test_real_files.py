"""Real faces, in files as people have them."""

import json
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
from PIL import Image

from oneshot_dist.errors import BadImageError
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.recognize.cpu_search import CpuFaceSearch
from oneshot_dist.recognize.detector_choice import DetectorChoice
from oneshot_dist.recognize.embedder import Embedder
from oneshot_dist.recognize.gpu_search import GpuFaceSearch
from tests.support.commands import exported, oneshot
from tests.support.forms import every_form
from tests.support.servers import program

BOX = ("left", "top", "width", "height")


@pytest.fixture(scope="module")
def tagged(real, assets, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real-files")
    corpus, portrait = folder / "corpus", Image.open(real.photo(real.people[0]))
    shutil.copytree(assets / "data/crowds", corpus / "crowds")
    (off_centre := Image.new("RGB", (416, 320), "grey")).paste(portrait, (10, 60))
    (corpus / "forms").mkdir()
    for name, content in every_form(off_centre).items():
        (corpus / "forms" / name).write_bytes(content)
    Image.fromarray(np.hstack([Image.open(real.photo(name)) for name in real.people[:8]])).save(
        corpus / "group.jpg"
    )
    portrait.crop((70, 60, 180, 190)).resize((2200, 2600)).save(corpus / "fills-the-frame.jpg")
    (wide := Image.new("RGB", (6000, 4000), "grey")).paste(portrait.resize((113, 113)), (4001, 3003))
    wide.save(corpus / "wide.jpg", quality=92)
    portrait.resize((46, 46)).save(corpus / "too-small.png")
    Image.new("RGB", (300, 200), "blue").save(corpus / "sky.png")
    oneshot("tag", real.model, corpus, "--out", folder / "results")
    rows = {}
    for row in exported(folder / "results", folder):
        rows.setdefault(row["path"].removeprefix(f"{corpus}/"), []).append(row)
    return SimpleNamespace(corpus=corpus, results=folder / "results", rows=rows, person=real.people[0])


def test_each_form_gives_the_clean_jpegs_person_and_box(tagged):
    (clean,), forms = tagged.rows["forms/exif-1.jpg"], list((tagged.corpus / "forms").iterdir())
    assert len(forms) == 31 and abs(clean["left"] + clean["width"] / 2 - 135) < 12
    for file in forms:
        (row,) = tagged.rows[f"forms/{file.name}"]
        assert row["person"] == tagged.person, file.name
        assert max(abs(row[side] - clean[side]) for side in BOX) <= 6, file.name


def test_ingest_takes_each_form_too(tagged, yunet, tmp_path):
    shutil.copytree(tagged.corpus / "forms", tmp_path / "people/someone")
    summary = oneshot("ingest", tmp_path / "people", "--out", tmp_path / "shards", "--detector", yunet)
    assert (summary["images"], summary["skipped"]) == (31, 0)


def test_faces_of_any_size_are_found_and_a_tiny_one_is_not_named(tagged):
    (filling,), (distant,), (tiny,) = (
        tagged.rows[name] for name in ("fills-the-frame.jpg", "wide.jpg", "too-small.png")
    )
    assert filling["person"] == tagged.person and filling["width"] > 1600
    assert distant["candidate"] == tagged.person and distant["width"] <= 50 and 4020 < distant["left"] < 4060
    assert (tiny["status"], tiny["decision"]) == ("ok", "unknown") and tiny["width"] < 20
    assert [row["status"] for row in tagged.rows["sky.png"]] == ["no_faces"]


def test_people_are_named_in_a_group_and_strangers_in_crowds_are_not(tagged, real):
    named = [row for row in tagged.rows["group.jpg"] if row["person"]]
    assert len(named) >= 6 and all(row["person"] == real.people[row["left"] // 250] for row in named)
    strangers = [row for name, rows in tagged.rows.items() if name.startswith("crowds") for row in rows]
    assert len(strangers) >= 42 and not any(row["person"] for row in strangers)


def test_exiftool_reads_the_sidecars_and_each_region_holds_the_face(tagged, tmp_path):
    oneshot("export", tagged.results, "--format", "xmp", "--out", tmp_path)
    files = [tmp_path / f"forms/exif-{orientation}.jpg.xmp" for orientation in range(1, 9)]
    faces = []
    for read in json.loads(
        subprocess.check_output([program("exiftool"), "-json", "-struct", "-validate", "-all", *files])
    ):
        stored = Image.open(tagged.corpus / "forms" / Path(read["SourceFile"]).stem)
        (region,), sides = read["RegionInfo"]["RegionList"], read["RegionInfo"]["AppliedToDimensions"]
        assert read["PersonInImage"] == [region["Name"]] == [tagged.person] and read["Validate"] == "OK"
        assert (sides["W"], sides["H"]) == stored.size
        centre, size = (
            np.array([region["Area"][key] for key in keys]) * stored.size for keys in ("XY", "WH")
        )
        face = stored.crop((*(centre - size / 2), *(centre + size / 2)))
        # However it is turned.
        faces.append(np.sort(np.asarray(face.convert("L").resize((16, 16)), float).ravel()))
    clean = tagged.rows["forms/exif-1.jpg"][0]
    box = clean["left"], clean["top"], clean["left"] + clean["width"], clean["top"] + clean["height"]
    expected = Image.open(tagged.corpus / "forms/exif-1.jpg").crop(box).convert("L").resize((16, 16))
    assert np.abs(np.array(faces) - np.sort(np.asarray(expected, float).ravel())).mean(1).max() < 3


def test_the_gpus_search_agrees_with_the_cpus(tagged, real, yunet):
    """Without a GPU the same code runs on the CPU, in fp32."""
    resources, detector_choice = (
        WorkerResources("cuda" if torch.cuda.is_available() else "cpu", 2),
        DetectorChoice(yunet.read_bytes(), "", None),
    )
    files = [
        *tagged.corpus.glob("forms/*.[jJ]*"),
        *tagged.corpus.glob("*.*"),
        *sorted(tagged.corpus.glob("crowds/*.jpg"))[:3],
    ]
    contents = [b"", *(file.read_bytes() for file in files), files[0].read_bytes()[:2000]]
    model = Model.open(Location.of(real.model))
    embedders = (
        Embedder.stored(model.root, model.manifest.embedder, each)
        for each in (resources, WorkerResources("cpu", 2))
    )
    (embed, embed_here), device, cosines = embedders, GpuFaceSearch(detector_choice, 112, resources), []
    for found, expected in zip(
        device.images(contents), CpuFaceSearch(detector_choice, 112, resources).images(contents), strict=True
    ):
        if isinstance(expected, BadImageError):
            assert found.status == expected.status
            continue
        assert found[:4] == expected[:4] and len(found.crops) == len(expected.crops)
        if len(found.crops):
            ours, theirs = (np.argsort(each.faces.boxes[:, 0]) for each in (found, expected))
            slack = 1 + 0.06 * expected.faces.boxes[:, 2].max()
            np.testing.assert_allclose(found.faces.boxes[ours], expected.faces.boxes[theirs], atol=slack)
            cosines += torch.cosine_similarity(
                embed(found.crops)[ours].cpu(), embed_here(expected.crops)[theirs]
            ).tolist()
    assert np.median(cosines) > 0.995 and min(cosines) > 0.85

    # Looks whole, so the device's decoder gets it.
    damaged = files[0].read_bytes()[:700] + b"\xff\xc0\0\2\xff\xd9"
    assert [type(each).__name__ for each in device.images([contents[1], damaged])] == [
        "Detections",
        "BadImageError",
    ]


def test_a_person_enrolled_from_one_frame_gets_their_cues(real, assets, tmp_path):
    """The singer is far off until about 1 s, and close from 3 s to 7.5 s (model-labelled)."""
    model, corpus = shutil.copytree(real.model, tmp_path / "model"), tmp_path / "corpus"
    corpus.mkdir()
    clip = Path(shutil.copy(assets / "data/video/short_hamilton_clip.mp4", corpus / "clip.MP4"))
    (corpus / "cut.mp4").write_bytes(clip.read_bytes()[:200_000])
    (corpus / "list.mkv").write_text(f"ffconcat version 1.0\nfile {clip.name}\n")
    with av.open(clip) as video:
        next(frame for frame in video.decode(video=0) if frame.time > 5.75).to_image().save(
            tmp_path / "frame.png"
        )
    oneshot("tag", model, corpus, "--out", tmp_path / "results")
    before = exported(tmp_path / "results", tmp_path)
    assert [row["status"] for row in before[-2:]] == ["corrupt"] * 2 and not any(
        row["person"] for row in before
    )

    oneshot("people", "add", model, tmp_path / "frame.png", "--name", "The singer")
    assert oneshot("tag", model, corpus, "--out", tmp_path / "results")["rescored"] == 1
    after = exported(tmp_path / "results", tmp_path)
    assert [row["face_id"] for row in after] == [row["face_id"] for row in before]
    oneshot("export", tmp_path / "results", "--format", "vtt", "--out", tmp_path / "cues")
    with av.open(tmp_path / "cues/clip.MP4.vtt") as subtitles:
        cues = [(each.pts, each.pts + each.duration, bytes(each)) for each in subtitles.demux() if each.size]
    assert cues[-1] == (3003, 7508, b"The singer") and cues[:-1] in ([], [(0, 1001, b"The singer")])

    singer = next(row for row in reversed(after) if row["person"])
    (tmp_path / "decisions.csv").write_text(f"face_id,decision,person\n{singer['face_id']},no,The singer")
    oneshot("review", "import", model, tmp_path / "results", tmp_path / "decisions.csv")
    subprocess.run([program("exiftool"), "-overwrite_original", "-Title=A song", clip], check=True)
    oneshot("tag", model, corpus, "--out", tmp_path / "results")
    retitled = exported(tmp_path / "results", tmp_path)[after.index(singer)]
    assert retitled["face_id"] == singer["face_id"] and retitled["decision"] == "rejected"
