import json
import subprocess

import av
from typer.testing import CliRunner

from oneshot_dist.cli.main import app
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from tests.support.commands import oneshot, refused
from tests.support.fixtures import name_of
from tests.support.results import night
from tests.support.servers import program

THEIRS = [
    "-Description=A caption",
    "-PersonInImage=Grandma",
    f"-PersonInImage={name_of(3)}",
    "-RegionInfo={AppliedToDimensions={W=100,H=200,Unit=pixel},RegionList=[{Name=Rex,Type=Pet,Area={X=.5,Y=.5}}]}",
]


def read_xmp(file):
    (tags,) = json.loads(subprocess.check_output([program("exiftool"), "-json", "-struct", "-XMP:all", file]))
    return tags


def classes(gallery, *people):
    names = Model.open(Location.of(gallery.model)).people()["name"].to_pylist()
    return [(names.index(name_of(person)), 0.99) for person in people]


def test_what_people_wrote_stays_and_what_we_wrote_is_retracted(gallery, tmp_path):
    corpus, results = tmp_path / "corpus", tmp_path / "results"
    (corpus / "sub").mkdir(parents=True)
    for name in ("a.jpg", "sub/b.jpg"):
        (corpus / name).write_text("an original")
    subprocess.run([program("exiftool"), "-q", *THEIRS, corpus / "a.xmp"], check=True)
    before = read_xmp(corpus / "a.xmp")
    files = {"a.jpg": classes(gallery, 0, 3), "sub/b.jpg": classes(gallery, 2), "stranger.jpg": [(0, 0.0)]}
    night(results, gallery.model, files, corpus=str(corpus))

    for out in (tmp_path / "elsewhere", corpus):
        assert oneshot("export", results, "--format", "xmp", "--out", out)["written"] == 2
        assert oneshot("export", results, "--format", "xmp", "--out", out)["written"] == 0
        tags = read_xmp(out / "a.xmp")
        assert (tags["Description"], tags["PersonInImage"]) == (
            "A caption",
            ["Grandma", name_of(3), name_of(0)],
        )
        assert [region["Name"] for region in tags["RegionInfo"]["RegionList"]] == [
            "Rex",
            name_of(0),
            name_of(3),
        ]
        assert [person["PersonName"] for person in tags["PersonInImageWDetails"]] == [name_of(0), name_of(3)]
        assert read_xmp(out / "sub/b.jpg.xmp")["PersonInImage"] == [name_of(2)]

    subprocess.run(["exiftool", "-q", "-overwrite_original", "-Rating=5", corpus / "a.xmp"], check=True)
    night(results, gallery.model, {"a.jpg": [(0, 0.0)]}, gone=["sub/b.jpg"], corpus=str(corpus))
    for out, flags in ((tmp_path / "elsewhere", []), (corpus, ["--since", 1])):
        oneshot("export", results, "--format", "xmp", "--out", out, *flags)
        assert not (out / "sub/b.jpg.xmp").exists()
    assert read_xmp(corpus / "a.xmp") == before | {"Rating": 5}
    assert (corpus / "a.jpg").read_text() == "an original" and not list(corpus.glob("stranger*"))


def test_a_damaged_sidecar_is_left_alone_and_the_others_are_written(gallery, tmp_path):
    night(tmp_path / "results", gallery.model, {"a.jpg": classes(gallery, 4), "b.jpg": classes(gallery, 5)})
    (tmp_path / "a.jpg.xmp").write_text("<x:xmpmeta")
    result = CliRunner().invoke(app, ["export", f"{tmp_path}/results", "--format=xmp", f"--out={tmp_path}"])
    assert result.exit_code == 1 and "a.jpg.xmp: not well-formed" in result.stderr
    assert (tmp_path / "a.jpg.xmp").read_text() == "<x:xmpmeta" and (tmp_path / "b.jpg.xmp").exists()


def test_ffmpeg_reads_the_cues_and_names_stay_text(gallery, tmp_path):
    night(tmp_path / "results", gallery.model, {"clip.mp4": classes(gallery, 0)}, start=3599.5, end=3661.25)
    oneshot("export", tmp_path / "results", "--format", "vtt", "--out", tmp_path / "cues")
    oneshot("export", tmp_path / "results", "--out", tmp_path / "one.vtt")
    assert (tmp_path / "one.vtt").read_bytes() == (tmp_path / "cues/clip.mp4.vtt").read_bytes()
    with av.open(tmp_path / "one.vtt") as subtitles:
        cue = next(subtitles.demux())
        assert (cue.pts, cue.duration) == (3_599_500, 61_750)
        assert next(iter(cue.decode())).dialogue.decode() == name_of(0)
    (tmp_path / "theirs.vtt").write_text("WEBVTT\n")
    result = CliRunner().invoke(app, ["export", f"{tmp_path}/results", f"--out={tmp_path}/theirs.vtt"])
    assert "someone else's subtitles" in result.stderr and (tmp_path / "theirs.vtt").read_text() == "WEBVTT\n"
    assert "there is no run 9" in refused(
        "export", tmp_path / "results", "--since", 9, "--out", tmp_path / "a.csv"
    )
