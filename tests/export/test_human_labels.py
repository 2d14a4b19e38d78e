"""What people wrote in XMP wins, and what was retracted goes. ExifTool writes and reads as they would."""

import json
import re
import shutil
import subprocess

import pytest
from PIL import Image
from typer.testing import CliRunner

from oneshot_dist.cli.main import app
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from tests.export.test_sidecars import read_xmp
from tests.faults.permissions import with_mode
from tests.support.commands import oneshot
from tests.support.results import night
from tests.support.servers import program

ANN, BOB = "person 03", "person 04"
# `night` puts every face at the same place, and these are looser boxes around it.
ON_THE_FACE = "X=0.26,Y=0.19,W=0.4,H=0.3,Unit=normalized"
ELSEWHERE = "X=0.75,Y=0.7,W=0.3,H=0.2,Unit=normalized"


def exiftool(*arguments):
    subprocess.run([program("exiftool"), "-q", "-overwrite_original", *arguments], check=True)


def mwg(name, area=ON_THE_FACE):
    region = f"{{{f'Name={name},' if name else ''}Type=Face,Area={{{area}}}}}"
    return f"-RegionInfo={{AppliedToDimensions={{W=100,H=200,Unit=pixel}},RegionList=[{region}]}}"


def region_names(file):
    return [region.get("Name") for region in read_xmp(file).get("RegionInfo", {}).get("RegionList", [])]


class Archive:
    def __init__(self, model, folder):
        self.model, self.corpus, self.results = model, folder / "corpus", folder / "results"
        self.photo, self.sidecar = self.add_photo("a.jpg"), self.corpus / "a.jpg.xmp"

    def add_photo(self, name):
        (self.corpus / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (100, 200)).save(self.corpus / name)
        return self.corpus / name

    def tag(self, files, **options):
        """Records the people in each file. None is a stranger."""
        names = Model.open(Location.of(self.model)).people()["name"].to_pylist()
        faces = {
            file: [(names.index(person), 0.99) if person else (0, 0.0) for person in people]
            for file, people in files.items()
        }
        return night(self.results, self.model, faces, corpus=str(self.corpus), **options)

    def export(self, *flags, form="xmp", out=None, exit_code=0):
        command = "export", self.results, "--format", form, "--out", out or self.corpus, "--json", *flags
        result = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
        assert result.exit_code == exit_code, result.stderr
        return json.loads(result.stdout) | {"warnings": result.stderr}

    def erase(self, name):
        oneshot("people", "erase", self.model, name, "--yes", "--results", self.results)

    def files_naming(self, name):
        files = (file for file in self.corpus.rglob("*") if file.is_file())
        return {file.name for file in files if name.encode() in file.read_bytes()}


@pytest.fixture
def archive(model, tmp_path):
    return Archive(model, tmp_path)


def drop_name_digests(sidecar):
    """Makes it a sidecar of the first release, whose regions have only a face id."""
    sidecar.write_text(re.sub(r"<oneshot:NameDigest>.*</oneshot:NameDigest>", "", sidecar.read_text()))


@pytest.mark.parametrize("first_release", [False, True])
def test_a_corrected_name_on_our_region_stays_for_good(archive, first_release):
    archive.tag({"a.jpg": [ANN]})
    archive.export()
    if first_release:
        drop_name_digests(archive.sidecar)
    exiftool("-RegionName=Aunt May", archive.sidecar)
    for written in (1, 0):
        summary = archive.export()
        assert (summary["clashes"], summary["written"]) == (1, written)
        assert re.search(f"a.jpg.*{ANN}.*Aunt May", summary["warnings"])
        assert region_names(archive.sidecar) == ["Aunt May"] and not archive.files_naming(ANN)
    archive.tag({"a.jpg": [None]})
    archive.export()
    assert region_names(archive.sidecar) == ["Aunt May"]


@pytest.mark.parametrize("first_release", [False, True])
def test_two_names_that_a_person_swapped_stay_swapped(archive, first_release):
    archive.tag({"a.jpg": [ANN, BOB]})
    archive.export()
    if first_release:
        drop_name_digests(archive.sidecar)
    exiftool(f"-RegionName={BOB}", f"-RegionName={ANN}", archive.sidecar)
    assert archive.export()["clashes"] == 2 and region_names(archive.sidecar) == [BOB, ANN]


def test_two_names_that_the_results_swapped_are_swapped_in_an_edited_sidecar(archive):
    exiftool("-Rating=5", archive.sidecar)
    for people in ([ANN, BOB], [BOB, ANN]):
        archive.tag({"a.jpg": people})
        assert archive.export()["clashes"] == 0 and region_names(archive.sidecar) == people


@pytest.mark.parametrize("first_release", [False, True])
def test_our_own_name_still_follows_the_results_and_a_moved_box_stays(archive, first_release):
    archive.tag({"a.jpg": [ANN]})
    archive.export()
    if first_release:
        drop_name_digests(archive.sidecar)
    exiftool("-RegionAreaW=0.5", archive.sidecar)
    archive.tag({"a.jpg": [BOB]})
    assert archive.export()["clashes"] == 0 and not archive.files_naming(ANN)
    (region,) = read_xmp(archive.sidecar)["RegionInfo"]["RegionList"]
    assert (region["Name"], float(region["Area"]["W"])) == (BOB, 0.5)


@pytest.mark.parametrize(
    ("their_region", "regions", "clashes"),
    [
        (mwg("Aunt May"), ["Aunt May"], 1),
        (mwg("Person_03"), ["Person_03"], 0),
        (mwg(None), [None], 0),
        (mwg("Aunt May", ELSEWHERE), ["Aunt May", ANN], 0),
        ("-RegionInfoMP={Regions=[{PersonDisplayName=Aunt May,Rectangle=0.1|, 0.1|, 0.3|, 0.2}]}", [], 1),
        (
            "-ImageRegion={PersonInImage=[Aunt May],"
            "RegionBoundary={RbShape=rectangle,RbUnit=pixel,RbX=10,RbY=20,RbW=30,RbH=40}}",
            [],
            1,
        ),
    ],
)
def test_a_face_that_has_their_region_gets_no_second(archive, their_region, regions, clashes):
    exiftool(their_region, archive.sidecar)
    before = read_xmp(archive.sidecar)
    archive.tag({"a.jpg": [ANN]})
    assert archive.export()["clashes"] == clashes and region_names(archive.sidecar) == regions
    assert read_xmp(archive.sidecar).get("PersonInImage") == (None if clashes else [ANN])
    archive.tag({"a.jpg": [None]})
    archive.export()
    assert read_xmp(archive.sidecar) == before


@pytest.mark.parametrize("name", ["b.jpg", "b.png", "b.tif", "b.webp"])
def test_a_new_sidecar_hides_nothing_that_is_embedded(archive, name):
    photo, sidecar = archive.add_photo(name), archive.corpus / f"{name}.xmp"
    exiftool(mwg("Aunt May", ELSEWHERE), "-PersonInImage=Aunt May", "-XMP:Description=A picnic", photo)
    archive.tag({name: [ANN]})
    assert [archive.export()["written"] for _ in range(2)] == [1, 0]
    tags = read_xmp(sidecar)
    assert tags["PersonInImage"] == region_names(sidecar) == ["Aunt May", ANN]
    assert tags["Description"] == "A picnic"

    exiftool("-PersonInImage+=Uncle Ben", photo)
    archive.export()
    assert read_xmp(sidecar)["PersonInImage"] == ["Aunt May", "Uncle Ben", ANN]
    archive.tag({name: [None]})
    assert archive.export()["deleted"] == 1 and not sidecar.exists()


def test_regions_in_a_jpegs_extended_xmp_count(archive):
    exiftool(mwg("Aunt May" + "!" * 70_000), archive.photo)
    archive.tag({"a.jpg": [ANN]})
    assert archive.export()["clashes"] == 1


def test_an_embedded_name_wins_also_over_a_sidecar_that_hides_it(archive):
    archive.tag({"a.jpg": [ANN]})
    archive.export()
    exiftool(mwg("Aunt May"), archive.photo)
    assert archive.export()["clashes"] == 1 and not archive.sidecar.exists()


def test_an_edited_copy_is_never_deleted(archive):
    exiftool("-PersonInImage=Aunt May", archive.photo)
    archive.tag({"a.jpg": [ANN]})
    archive.export()
    exiftool("-Rating=5", archive.sidecar)
    archive.export()
    archive.tag({"a.jpg": [None]})
    archive.export()
    tags = read_xmp(archive.sidecar)
    assert (tags["PersonInImage"], tags["Rating"]) == (["Aunt May"], 5)


def test_a_correction_beside_the_original_reaches_a_mirror(archive, tmp_path):
    archive.tag({"a.jpg": [ANN]})
    archive.export(out=tmp_path / "mirror")
    exiftool(mwg("Aunt May"), archive.sidecar)
    assert archive.export(out=tmp_path / "mirror")["clashes"] == 1
    assert not (tmp_path / "mirror/a.jpg.xmp").exists()


def test_files_that_cannot_be_written_or_read_do_not_stop_the_rest(archive):
    names = ["a.jpg", "locked/b.jpg", "secret.jpg", "z.jpg"]
    for name in names:
        archive.add_photo(name)
    archive.sidecar.mkdir()
    archive.tag({name: [ANN] for name in names})
    with with_mode(0o555, archive.corpus / "locked"), with_mode(0, archive.corpus / "secret.jpg"):
        warnings = archive.export(exit_code=1)["warnings"]
    assert all(f"{name}: " in warnings for name in ("a.jpg.xmp", "b.jpg.xmp", "secret.jpg"))
    assert archive.files_naming(ANN) == {"z.jpg.xmp"}


def test_no_sidecar_is_written_into_an_empty_mount_point(archive):
    archive.tag({"a.jpg": [ANN], "disk/b.jpg": [ANN]})
    archive.export()
    assert not (archive.corpus / "disk").exists()


@pytest.mark.parametrize("incremental", [False, True])
@pytest.mark.parametrize("tagged_again", [False, True])
def test_an_erased_name_leaves_a_sidecar_that_was_moved(archive, tagged_again, incremental):
    archive.tag({"a.jpg": [ANN, BOB]})
    run = archive.export()["run"]
    (moved := archive.corpus / "moved").mkdir()
    for file in (archive.photo, archive.sidecar):
        shutil.move(file, moved)
    archive.erase(ANN)
    if tagged_again:
        archive.tag({"moved/a.jpg": [None, BOB]}, gone=["a.jpg"])
    archive.export(*(["--since", run] if incremental else []))
    assert not archive.files_naming(ANN) and region_names(moved / "a.jpg.xmp") == [BOB]


@pytest.mark.parametrize("incremental", [False, True])
def test_a_moved_sidecar_loses_a_name_that_its_photo_no_longer_has(archive, incremental):
    archive.tag({"a.jpg": [ANN]})
    run = archive.export()["run"]
    archive.photo.rename(archive.corpus / "b.jpg")
    archive.sidecar.rename(archive.corpus / "b.jpg.xmp")
    archive.tag({"b.jpg": [None]}, gone=["a.jpg"])
    assert archive.export(*(["--since", run] if incremental else []))["deleted"] == 1
    assert not archive.files_naming(ANN)


@pytest.mark.parametrize("erased", [False, True])
def test_a_name_leaves_adobes_sidecar_once_another_file_has_its_stem(archive, erased):
    exiftool("-Rating=5", adobe := archive.corpus / "a.xmp")
    archive.tag({"a.jpg": [ANN]})
    archive.export()
    assert archive.files_naming(ANN) == {"a.xmp"}
    (archive.corpus / "a.cr2").write_text("raw")
    if erased:
        archive.erase(ANN)
    archive.export()
    assert archive.files_naming(ANN) == (set() if erased else {"a.jpg.xmp"})
    assert read_xmp(adobe)["Rating"] == 5


def test_an_erased_name_leaves_subtitles_that_were_moved(archive):
    archive.tag({"clip.mp4": [ANN, BOB], "solo.mp4": [ANN]}, start=1.0, end=2.0)
    archive.export(form="vtt")
    for name in ("clip", "solo"):
        (archive.corpus / f"{name}.mp4.vtt").rename(archive.corpus / f"moved-{name}.mp4.vtt")
    archive.erase(ANN)
    archive.export(form="vtt")
    assert not archive.files_naming(ANN) and "moved-clip.mp4.vtt" in archive.files_naming(BOB)
    assert not (archive.corpus / "moved-solo.mp4.vtt").exists()
