"""What `tag` makes of the names in files, night after night."""

import re
import shutil
import tarfile
from pathlib import Path

import pyarrow as pa
import pytest
from PIL import Image

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.columns import ROWS
from oneshot_dist.formats.results.run import running
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import NameResolver
from oneshot_dist.recognize.calibration.captions import caption_margins
from tests.support.commands import exported, oneshot, sets
from tests.support.fixtures import name_of, upload
from tests.support.metadata import WHOLE, exiftool, mwg, xmp
from tests.support.patterns import pattern, save_pattern
from tests.tag.history_checks import assert_in_no_byte, export, keyed, replayed

ANN, BOB, STRANGER = 3, 4, 200


class Archive:
    """Checks after every command that the changes feed is the difference of the exports."""

    def __init__(self, model, folder):
        self.model, self.corpus, self.results = model, folder / "corpus", folder / "results"
        self._file, self._run, self._rows = folder / "tags.jsonl", 0, []

    def add(self, name, person, **sidecar):
        save_pattern(self.corpus / name, person, 20 + len(list(self.corpus.glob("*.png"))))
        if sidecar:
            self.write(f"{name}.xmp", **sidecar)

    def write(self, name, region=None, **fields):
        (self.corpus / name).write_bytes(xmp(regions=[(region, WHOLE)] if region else (), **fields))

    def tag(self, *flags):
        return self.do("tag", self.model, self.corpus, "--out", self.results, *flags)

    def do(self, *command):
        summary = oneshot(*command)
        _, self.changes = export(self.results, self._file, "--since", self._run)
        before, (self._run, self._rows) = self._rows, export(self.results, self._file)
        assert replayed(before, self.changes) == keyed(self._rows)
        return summary

    def start_from_a_full_export(self):
        self._run, self._rows = export(self.results, self._file)

    def row(self, name):
        return next(row for row in self._rows if Path(row["path"]).name == name)

    def __getitem__(self, name):
        return tuple(self.row(name)[column] for column in ("person", "decision", "basis", "clash"))

    def review(self, name, decision, person):
        file = self._file.with_name("decisions.csv")
        file.write_text(f"face_id,decision,person\n{self.row(name)['face_id']},{decision},{person}\n")
        self.do("review", "import", self.model, self.results, file)


@pytest.fixture
def archive(model, tmp_path):
    return Archive(model, tmp_path)


def test_regions_follow_the_gallery_and_yield_to_reviews(archive, tmp_path):
    ann, bob, model = name_of(ANN), name_of(BOB), archive.model
    archive.add("other.png", ANN, region="PERSON_04", date="1999-05-01")
    archive.add("aunt.png", ANN, region="Aunt May")
    archive.add("new.png", STRANGER, region="Nëw Comer")
    archive.add("listed.png", ANN, persons=["Someone Else"])
    assert archive.tag()["clashes"] == 3
    assert archive["other.png"] == (bob, "confirmed", "region", "PERSON_04")
    assert archive.row("other.png")["captured"] == "1999-05-01"
    assert archive["aunt.png"] == (None, "unknown", None, "Aunt May")
    assert archive["listed.png"] == (ann, "named", "face", "Someone Else")

    oneshot("people", "add", model, save_pattern(tmp_path / "new.png", 201, 0), "--name", "New Comer")
    oneshot("people", "alias", model, ann, "Aunt May")
    summary = archive.tag(*sets(backfill=0))
    assert summary["scored"] == summary["metadata_read"] == 0
    assert archive["new.png"] == ("New Comer", "confirmed", "region", None)
    assert archive["aunt.png"] == (ann, "confirmed", "region", None)
    assert oneshot("export", archive.results, "--format", "xmp", "--out", tmp_path / "out")["clashes"] == 0

    archive.review("other.png", "rejected", bob)
    assert archive["other.png"] == (ann, "named", "face", "PERSON_04")
    archive.review("aunt.png", "confirmed", bob)
    assert archive["aunt.png"] == (bob, "confirmed", "review", "Aunt May")


def test_sidecars_are_followed_without_a_search(archive):
    ann, bob, corpus = name_of(ANN), name_of(BOB), archive.corpus
    archive.add("a.png", STRANGER)
    exiftool([mwg([(ann, WHOLE)], (32, 32)), corpus / "a.png"])
    archive.tag()

    def night(read):
        summary = archive.tag(*sets(backfill=0))
        assert (summary["scored"], summary["metadata_read"], summary["metadata_left"]) == (0, read, 0)

    archive.write("a.xmp", bob)
    night(read=1)
    assert archive["a.png"][0] == bob
    shutil.copy(corpus / "a.png", corpus / "copy.png")
    (corpus / "a.png").rename(corpus / "moved.png")
    archive.write("moved.png.xmp", name_of(5))
    night(read=2)
    assert (archive["copy.png"][0], archive["moved.png"][0]) == (ann, name_of(5))
    archive.write("moved.png.xmp", name_of(6))
    night(read=1)
    assert archive["moved.png"][0] == name_of(6)
    (corpus / "moved.png.xmp").write_text("<damaged")
    night(read=1)
    assert archive["moved.png"][0] == ann
    night(read=0)
    assert not archive.changes


def test_a_sidecar_that_cannot_be_read_is_tried_again(archive, monkeypatch):
    archive.add("a.png", STRANGER, region=name_of(ANN))
    read = Location.read

    def forbidden(file):
        if file.name.endswith(".xmp"):
            raise PermissionError
        return read(file)

    with monkeypatch.context() as patch:
        patch.setattr(Location, "read", forbidden)
        assert archive.tag()["failed"] == 0 and archive.tag()["metadata_left"] == 1
    assert archive.tag()["scored"] == 0 and archive["a.png"][0] == name_of(ANN)


def test_our_own_export_is_nobodys_word_until_it_is_corrected(archive):
    corpus, ann = archive.corpus, name_of(ANN)
    for name in ("kept", "corrected", "cleared", "rewritten"):
        archive.add(f"{name}.png", ANN)
    exiftool(["-XMP:Description=Old words", corpus / "kept.png"])
    archive.tag()
    export_xmp = "export", archive.results, "--format", "xmp", "--out", corpus
    assert oneshot(*export_xmp)["written"] == 4
    # digiKam drops our marks from the regions, and repeats each in Microsoft's form.
    microsoft = f"-RegionInfoMP={{Regions=[{{PersonDisplayName={ann},Rectangle=0|, 0|, 1|, 1}}]}}"
    exiftool([mwg([(ann, WHOLE)], (32, 32)), microsoft, corpus / "rewritten.png.xmp"])
    oneshot(*export_xmp)
    assert [archive.tag()["metadata_read"] for _ in range(2)] == [4, 0]
    assert {archive[file.name] for file in corpus.glob("*.png")} == {(ann, "named", "face", None)}
    assert oneshot(*export_xmp)["written"] == 0

    for name, text in (("corrected", name_of(BOB)), ("cleared", "")):
        file = corpus / f"{name}.png.xmp"
        file.write_text(re.sub("(?<=<mwg-rs:Name>).*(?=<)", text, file.read_text()))
    exiftool(["-XMP:Description=New words", corpus / "kept.png"])
    archive.tag()
    assert archive["corrected.png"] == (name_of(BOB), "confirmed", "region", name_of(BOB))
    assert archive["cleared.png"] == (None, "unknown", None, "(name removed)")
    stored = Results.open(Location.of(archive.results)).read(0)
    assert stored["caption"].drop_null().to_pylist() == ["New words"]
    assert stored["persons_in_image"].null_count == len(stored)


def test_files_tagged_before_are_read_within_the_budget(archive):
    for name in "abc":
        archive.add(f"{name}.png", STRANGER, region=name_of(ANN))
    Image.fromarray(pattern(STRANGER, 0)).save(member := archive.corpus / "0.jpg", xmp=xmp(date="1980"))
    with tarfile.open(archive.corpus / "d.tar", "w") as tar:
        tar.add(member, "0.jpg")
    member.unlink()
    archive.tag()
    assert archive.row("d.tar")["captured"] == "1980"
    with running(Location.of(archive.results)) as run:
        rows = run.results.read(0)
        run.results.replace(0, rows.drop_columns(["sidecars", "sidecars_read", "region_name", "captured"]))
        run.results.manifest.buckets[0].listing = None
        run.commit()
    archive.start_from_a_full_export()
    nights = [archive.tag(*sets(backfill=3)) for _ in range(3)]
    counts = [(night["scored"], night["metadata_read"], night["metadata_left"]) for night in nights]
    assert counts == [(0, 3, 1), (0, 1, 0), (0, 0, 0)]
    assert (archive["c.png"][0], archive.row("d.tar")["captured"]) == (name_of(ANN), "1980")


def test_sidecars_in_a_bucket_a_manifest_and_beside_a_lone_photo(archive, bucket, tmp_path):
    archive.add("a.png", STRANGER, region=name_of(ANN), caption="Ours")
    upload(archive.corpus, bucket)
    (tmp_path / "list.csv").write_text("path,caption\ncorpus/a.png,Theirs\ncorpus/a.png.xmp,\n")
    for number, corpus in enumerate((bucket, archive.corpus / "a.png", tmp_path / "list.csv")):
        oneshot("tag", archive.model, corpus, "--out", tmp_path / str(number))
        (row,) = exported(tmp_path / str(number), tmp_path)
        assert row["person"] == name_of(ANN)
    assert row["caption"] == "Theirs"


def test_an_erased_name_leaves_the_labels_and_never_returns(archive, tmp_path):
    model = archive.model
    oneshot("people", "rename", model, name_of(ANN), "Zoë_Quill")
    oneshot("people", "alias", model, "Zoë_Quill", "Quillie")
    labels = {"caption": "ZOE QUILL (Quillie) meets person 04", "persons": ["Zoë Quill", "Kept Name"]}
    for name in ("a.png", "absent.png"):
        archive.add(name, BOB, region="Zoë Quill", **labels)
    archive.add("later.png", STRANGER, caption="With Late Comer")
    archive.tag("--index")
    (archive.corpus / "absent.png").unlink()
    archive.tag()

    oneshot("people", "add", model, save_pattern(tmp_path / "new.png", 201, 0), "--name", "Late_Comer")
    for name in ("Zoë_Quill", "Late_Comer"):
        archive.do("people", "erase", model, name, "--yes")
    traces = ["QUILL", "Quill", "Comer"]
    assert_in_no_byte(traces, [archive.results])
    archive.add("new.png", BOB, region="zoe quill", **labels)
    archive.write("later.png.xmp", caption="Late Comer again")
    archive.tag()
    assert_in_no_byte(traces, [archive.results])
    assert archive["a.png"] == archive["new.png"] == (None, "unknown", None, "(name removed)")
    columns = ["path", "status", "caption", "persons_in_image", "vector"]
    stored = Results.open(Location.of(archive.results)).read(0, columns).sort_by("path").to_pylist()
    for row in (stored[0], stored[2]):
        assert row["caption"] == "[erased] ([erased]) meets person 04"
        assert (row["persons_in_image"], row["vector"]) == (["Kept Name"], None)


@pytest.fixture
def named(model, tmp_path):
    """Returns a function that gives the basis of each face, from its candidate and its score's margin."""
    oneshot("people", "alias", model, name_of(7), "Twin")
    model = Model.open(Location.of(model))
    ids = dict(zip(*model.people(["name", "person_id"]).to_pydict().values(), strict=True))
    twins = {ids[name_of(person)]: ["Twin"] for person in (7, 8)}
    with running(Location.of(tmp_path / "results")) as run:
        run.adopt(model.draft("twins", aliases=twins), 20, [0.1, 0.05])
    resolver = NameResolver(Results.open(Location.of(tmp_path / "results")))

    def bases(*faces, **columns):
        common = {"path": "a", "width": 50, "gallery": model.manifest.gallery} | columns
        rows = [
            common
            | {"face_id": str(number), "candidate_id": ids[name_of(person)]}
            | {"score": model.manifest.threshold.value + margin}
            for number, (person, margin) in enumerate(faces)
        ]
        return resolver.decide(pa.Table.from_pylist(rows, ROWS))["basis"].to_pylist()

    return bases


def test_a_mention_lowers_the_threshold_for_one_face_of_that_person(named):
    one, two, near = "With person 03.", "Person 03 and person 05", (ANN, -0.07)
    assert named(near, caption=one) == named(near, persons_in_image=["PERSON 03"]) == ["caption"]
    assert named(near, caption=two) == named((BOB, -0.01), (ANN, -0.2), caption=one)[:1] == [None]
    assert named((ANN, -0.2), caption=one) == named(near, caption="With person 031.") == [None]
    assert named((ANN, -0.04), (5, -0.04), caption=two) == ["caption", "caption"]
    assert named((ANN, -0.01), caption=f"{two} and person 06") == [None]
    assert named(near, (ANN, -0.02), caption=one) == [None, "caption"]
    assert named(near, (ANN, 0.01), caption=one) == [None, "face"]
    for obstacle in ({"width": 10}, {"quality": 0.001}, {"region_name": "Aunt May"}):
        assert named(near, caption=one, **obstacle) == [None]


def test_a_name_that_two_people_share_confirms_neither(named):
    assert named((7, -0.3), region_name="Twin") == named((ANN, 0.1), region_name="Twin") == [None]
    assert named((7, 0.1), region_name="Twin") == ["face"]


def test_caption_margins_shrink_with_more_names_and_respect_a_threshold_set_by_hand(real):
    threshold = Model.open(Location.of(real.model)).manifest.threshold

    def by_hand(value):
        goal = threshold.goal.model_copy(update={"value": value})
        return caption_margins(threshold.model_copy(update={"value": value, "goal": goal}), 20)

    fitted = caption_margins(threshold, 20)
    assert fitted == sorted(fitted, reverse=True) and 0.2 > fitted[0] > fitted[-1] >= 0
    assert by_hand(0.95) == fitted and not any(by_hand(0.2)) and not by_hand(None)
