"""A file that is out of reach, or outside what was listed, keeps its tags."""

import shutil
import tarfile
from types import SimpleNamespace

import pytest

from oneshot_dist.commands.tag import retraction
from tests.faults.permissions import with_mode
from tests.support.commands import exported, oneshot, read_csv, refused, sets, with_warnings
from tests.support.fixtures import name_of
from tests.support.patterns import SIZE, save_pattern

PEOPLE = {"a.png": 3, "b.png": 4, "disk/c.png": 5, "disk/2020/d.png": 6, "disk/2020/e.png": 7}


@pytest.fixture(scope="module")
def tagged_once(gallery, tmp_path_factory):
    """Returns where a corpus was tagged, and a copy from which each test restores that place."""
    folder = tmp_path_factory.mktemp("archive")
    for name, person in PEOPLE.items():
        save_pattern(folder / "corpus" / name, person, 50)
    oneshot("tag", gallery.model, folder / "corpus", "--out", folder / "results")
    return folder, shutil.copytree(folder, tmp_path_factory.mktemp("backup") / "archive")


@pytest.fixture
def archive(gallery, tagged_once, tmp_path):
    """A tagged corpus, and a manifest of its paths."""
    folder, backup = tagged_once
    shutil.rmtree(folder)
    shutil.copytree(backup, folder)
    corpus, results, manifest = folder / "corpus", folder / "results", folder / "list.csv"
    manifest.write_text("path\n" + "".join(f"corpus/{name}\n" for name in PEOPLE))

    def tag(source=corpus, **settings):
        return with_warnings("tag", gallery.model, source, "--out", results, *sets(**settings))

    def names():
        return {row["path"].removeprefix(f"{corpus}/"): row["person"] for row in exported(results, tmp_path)}

    expected = {name: name_of(person) for name, person in PEOPLE.items()}
    assert names() == expected
    return SimpleNamespace(
        corpus=corpus, results=results, manifest=manifest, tag=tag, names=names, expected=expected
    )


def add_tar(path, *photos):
    with tarfile.open(path, "w") as tar:
        for photo in photos:
            tar.add(photo, photo.name)


@pytest.mark.parametrize("source", ["a.png", "0.tar", "{0..1}.tar"])
def test_a_file_a_tar_or_a_pattern_retracts_nothing_outside_itself(archive, source):
    for number in range(2):
        add_tar(archive.corpus / f"{number}.tar", archive.corpus / "a.png")
    summary, _ = archive.tag(archive.corpus / source)
    assert summary["removed"] == 0 and archive.names().items() >= archive.expected.items()


def test_a_folder_retracts_nothing_outside_itself(archive, gallery, tmp_path):
    out = "--out", tmp_path / "from-manifest"
    oneshot("tag", gallery.model, archive.manifest, *out)
    assert oneshot("tag", gallery.model, archive.corpus / "disk", *out)["removed"] == 0


def test_a_manifest_with_an_open_quote_retracts_nothing(archive, gallery):
    archive.manifest.write_text('path,caption\ncorpus/a.png,"Oh\ncorpus/b.png,no\n')
    message = refused("tag", gallery.model, archive.manifest, "--out", archive.results)
    assert "list.csv, line 2" in message and archive.names() == archive.expected


def test_a_manifest_of_an_unmounted_archive_loses_no_tags(archive, tmp_path):
    archive.corpus.rename(tmp_path / "away")
    summary, warnings = archive.tag(archive.manifest)
    assert (summary["failed"], summary["kept"]) == (5, 5) and "a.png is unreadable" in warnings
    assert archive.names() == archive.expected
    (tmp_path / "away").rename(archive.corpus)
    assert archive.tag(archive.manifest)[0]["unchanged"] == 5


@pytest.mark.parametrize("mount_point", ["missing", "empty", "marked"])
@pytest.mark.parametrize("by_manifest", [False, True])
def test_an_unmounted_disk_loses_no_tags_but_a_deleted_file_does(
    archive, mount_point, by_manifest, monkeypatch, tmp_path
):
    if not by_manifest:
        monkeypatch.setattr(retraction, "_FEW_REMOVED", 1)  # so that the disk counts as a large one
    disk, source = archive.corpus / "disk", archive.manifest if by_manifest else archive.corpus
    disk.rename(tmp_path / "away")
    if mount_point != "missing":
        disk.mkdir()
    if mount_point == "marked":
        (disk / ".not-mounted").touch()
    (archive.corpus / "b.png").unlink()
    archive.manifest.write_text("path\ncorpus/a.png\n")

    summary, warnings = archive.tag(source)
    assert (summary["removed"], summary["kept"]) == (1, 3) and f"{disk} is empty or missing" in warnings
    assert archive.names().keys() == PEOPLE.keys() - {"b.png"}
    assert archive.tag(source, retract="always")[0]["removed"] == 3


def test_a_renamed_folder_is_not_taken_for_an_unmounted_one(archive):
    (archive.corpus / "disk").rename(archive.corpus / "renamed")
    summary, _ = archive.tag()
    assert (summary["removed"], summary["kept"], summary["moved"], summary["scored"]) == (0, 0, 3, 0)


@pytest.mark.parametrize("fault", ["forbidden", "empty", "half copied"])
def test_a_changed_file_that_cannot_be_read_keeps_its_tags_and_is_tried_again(archive, fault):
    photo = save_pattern(archive.corpus / "a.png", 9, 50)
    whole = photo.read_bytes()
    photo.write_bytes({"forbidden": whole, "empty": b"", "half copied": whole[:90]}[fault])
    with with_mode(0 if fault == "forbidden" else 0o644, photo):
        for _ in range(2):
            summary, _ = archive.tag()
            assert (summary["failed"], summary["kept"]) == (1, 1) and archive.names() == archive.expected
    if fault != "forbidden":
        photo.write_bytes(whole)
    assert archive.tag()[0]["scored"] == 1 and archive.names()["a.png"] == name_of(9)


def test_a_tar_that_is_half_copied_keeps_the_tags_of_all_its_images(archive, tmp_path):
    tar = archive.corpus / "0.tar"
    add_tar(tar, archive.corpus / "a.png", archive.corpus / "b.png")
    archive.tag()
    before = exported(archive.results, tmp_path)
    with tarfile.open(tar) as members:
        cut = members.getmember("b.png").offset_data + 10
    tar.write_bytes(tar.read_bytes()[:cut])
    assert archive.tag()[0]["kept"] == 1 and exported(archive.results, tmp_path) == before


@pytest.mark.parametrize("retract", ["auto", "always"])
def test_an_unreadable_folder_is_reported_and_the_rest_is_tagged(archive, retract):
    folders = [archive.corpus / name for name in ("lost+found", ".Trash-0", "disk")]
    for folder in folders:
        folder.mkdir(exist_ok=True)
    save_pattern(archive.corpus / "new.png", 8, 50)
    with with_mode(0, *folders):
        summary, warnings = archive.tag(retract=retract)
    assert [summary[name] for name in ("scored", "removed", "kept", "unreadable_folders")] == [1, 0, 3, 2]
    assert "lost+found cannot be read" in warnings and "disk cannot be read" in warnings
    assert archive.names() == archive.expected | {"new.png": name_of(8)}


def test_an_unreadable_corpus_is_refused(archive, gallery):
    with with_mode(0, archive.corpus):
        message = refused("tag", gallery.model, archive.corpus, "--out", archive.results)
    assert message.startswith(f"{archive.corpus}: Permission denied")


def test_ingest_and_people_add_go_on_past_an_unreadable_folder(model, tmp_path):
    people = tmp_path / "people"
    for name, person in (("Ann", 200), ("Bob", 201)):
        save_pattern(people / name / "0.png", person, 0)
    (people / "lost+found").mkdir()
    with with_mode(0, people / "lost+found", people / "Bob"):
        summary = oneshot("ingest", people, "--out", tmp_path / "new", "--detector", "none", "--size", SIZE)
    assert (summary["people"], summary["skipped_reasons"]) == (1, {"unreadable": 1})
    skipped = read_csv(tmp_path / "new/skipped.csv")
    assert skipped[0]["path"] == str(people / "Bob") and "lost+found" not in str(skipped)

    shutil.rmtree(people / "Bob")
    with with_mode(0, people / "lost+found"):
        _, warnings = with_warnings("people", "add", model, people)
    names = {person["name"] for person in oneshot("people", "list", model)["people"]}
    assert "lost+found cannot be read" in warnings and "Ann" in names and "lost+found" not in names
