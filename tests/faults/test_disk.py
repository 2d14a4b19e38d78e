"""A disk that fills up at some write: the error names a file, and the same command then completes."""

import errno
import itertools
import os
import shutil

import pytest
from typer.testing import CliRunner

from oneshot_dist.cli.main import app
from oneshot_dist.files.storage import local
from tests.support.commands import exported, oneshot


def state(desk, folder):
    """What a user can see, less random ids."""
    model = desk.out if (desk.out / "versions").exists() else desk.model
    results = desk.out if (desk.out / "parts").exists() else desk.results
    oneshot("doctor", model)  # which checks every file's sum
    files = desk.out.glob("*.[tx]*") if desk.out.is_dir() else desk.out.parent.glob("out")
    return (
        [(each["name"], each["photos"]) for each in oneshot("people", "list", model)["people"]],
        [(row["path"], row["decision"], row["person"]) for row in exported(results, folder)],
        {file.name: file.stat().st_size for file in files},
    )


WRITERS = "ingest train tag evaluate export sidecars add rename merge erase rollback import".split()  # noqa: SIM905
STRIDES = {"ingest": 3, "train": 5, "tag": 6, "add": 3, "merge": 4, "erase": 5}


@pytest.mark.parametrize("name", WRITERS)
def test_a_full_disk(desk, name, monkeypatch, tmp_path, tmp_path_factory):
    command, scratch = desk.commands[name], tmp_path_factory.mktemp("scratch")
    before, sync = shutil.copytree(tmp_path, scratch / "before"), local._sync
    oneshot(*command)
    expected = state(desk, scratch)
    for room in itertools.count(0, STRIDES.get(name, 1)):
        shutil.rmtree(tmp_path)
        shutil.copytree(before, tmp_path)
        writes = itertools.count()

        def filling(stream, room=room, writes=writes):
            if next(writes) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            sync(stream)

        with monkeypatch.context() as patch:
            patch.setattr(local, "_sync", filling)
            result = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
        assert not list(tmp_path.rglob("*.partial"))
        if not result.exit_code:
            assert room
            break
        message = result.stderr.rpartition("error: ")[2]
        assert message.startswith(str(tmp_path)) and "No space left" in message
        oneshot(*command)
        assert state(desk, scratch) == expected


@pytest.mark.parametrize("name", ["ingest", "train", "tag", "export", "sidecars"])
def test_an_output_that_cannot_be_made(desk, name):
    desk.out.write_text("mine")
    command = [each / "below" if each == desk.out else each for each in desk.commands[name]]
    result = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
    assert result.exit_code == 1 and f"error: {desk.out}" in result.stderr
    assert "Not a" in result.stderr and desk.out.read_text() == "mine"


def test_other_files_in_a_models_or_results_folder_are_never_deleted(desk):
    mine = [desk.model / "versions/1.0/a", desk.model / "checkpoints/a.pt", desk.results / "leases/flat.pdf"]
    for file in mine:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    oneshot(*desk.commands["erase"], "--results", desk.results)
    assert all(file.exists() for file in mine)
