"""An erase that runs at the same time as another change to the model."""

import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from oneshot_dist.api import FaceModel
from oneshot_dist.commands.people.erase.erasing import Erasure
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats import lease
from oneshot_dist.formats.commit_log import CommitLog
from oneshot_dist.formats.model.tombstones import Tombstones
from oneshot_dist.formats.model.version import Model, changing
from oneshot_dist.formats.shards.shard_set import Shards
from tests.people.test_erase import found_in
from tests.support.commands import command_line, oneshot
from tests.support.fixtures import name_of
from tests.support.patterns import save_pattern


def assert_whole(model):
    """Every file of every version is there, with its checksum."""
    root = Location.of(model)
    for version in Model.versions(root):
        for file in version.manifest.files():
            file.read(root)


def enrolled(model):
    return {person["name"] for person in oneshot("people", "list", model)["people"]}


def test_erases_and_a_rename_in_separate_processes_all_take_effect(model, tmp_path):
    for number in range(40):
        FaceModel(model).rename(name_of(20) if number == 0 else f"name {number - 1}", f"name {number}")
    erased = [name_of(person) for person in (5, 6, 7)]
    commands = [("people", "erase", model, name, "--yes") for name in erased]
    commands.append(("people", "rename", model, name_of(8), "Renamed"))
    # All are held at the door until each has said that it is waiting, so they truly start together.
    with changing(Location.of(model)):
        processes = [
            subprocess.Popen(
                command_line(*command), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
            )
            for command in commands
        ]
        first_lines = [process.stderr.readline() for process in processes]
    endings = [(process.communicate()[1], process.returncode) for process in processes]

    assert [code for _, code in endings] == [0] * 4, endings
    assert all("another command is changing this model" in line for line in first_lines)
    assert_whole(model)
    assert len(enrolled(model)) == 28 and "Renamed" in enrolled(model)
    assert Shards.open(Location.of(tmp_path / "shards")).manifest.images == 141 - 3 * 6
    assert not found_in([model, tmp_path / "shards"], [name.encode() for name in erased])


def test_a_suspended_erase_keeps_others_out_and_a_killed_one_does_not(model, monkeypatch):
    script = (
        "import os, signal, sys; from oneshot_dist.commands.people.erase import erasing; "
        "from oneshot_dist.files.storage import Location; "
        "erasing.scrub_versions = lambda *_: (print(flush=True), os.kill(os.getpid(), signal.SIGSTOP)); "
        "erasing.Erasure.plan(Location.of(sys.argv[1]), sys.argv[2]).carry_out()"
    )
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.3)
    monkeypatch.setattr(lease, "notice", lambda _: is_waiting.set())
    is_waiting = Event()
    with (
        ThreadPoolExecutor() as pool,
        subprocess.Popen(
            [command_line()[0], "-c", script, model, name_of(5)], stdout=subprocess.PIPE
        ) as first,
    ):
        try:
            first.stdout.readline()
            second = pool.submit(FaceModel(model).erase, name_of(6))
            second.add_done_callback(lambda _: is_waiting.set())
            is_waiting.wait()
            assert not second.done()
        finally:
            first.send_signal(signal.SIGKILL)
    second.result()
    with pytest.raises(OneShotError, match="an erase has not finished"):
        FaceModel(model).rollback(1)
    FaceModel(model).erase(name_of(5))
    assert_whole(model)
    assert not found_in([model], [name_of(5).encode(), name_of(6).encode()])


@pytest.mark.parametrize("change", ["add", "merge", "rollback"])
def test_a_repeated_erase_spares_the_files_of_a_change_under_way(change, model, tmp_path, monkeypatch):
    FaceModel(model).erase(name_of(5))
    photo = save_pattern(tmp_path / "new.png", 200, 0)
    commit, may_go_on, erases = CommitLog.commit, Event(), []

    def erase_just_before_the_commit(log, number, record):
        if getattr(record, "change", "").startswith(change) and not erases:
            erases.append(pool.submit(FaceModel(model).erase, name_of(5 if change != "rollback" else 9)))
            erases[0].add_done_callback(lambda _: may_go_on.set())
            may_go_on.wait()
            assert not erases[0].done()
        commit(log, number, record)

    FaceModel(model).rename(name_of(3), "Renamed")
    monkeypatch.setattr(lease, "notice", lambda _: may_go_on.set())
    monkeypatch.setattr(CommitLog, "commit", erase_just_before_the_commit)
    with ThreadPoolExecutor() as pool:
        if change == "add":
            FaceModel(model).add(photo, name="New")
        elif change == "merge":
            FaceModel(model).merge(name_of(6), name_of(7))
        else:
            FaceModel(model).rollback(1)
    erases[0].result()
    assert_whole(model)
    assert len(enrolled(model)) == {"add": 31, "merge": 29, "rollback": 29}[change]


def test_a_change_made_while_the_user_is_asked_is_taken_into_account(model):
    root = Location.of(model)
    merged_meanwhile, renamed_meanwhile = (Erasure.plan(root, name_of(person)) for person in (5, 7))
    FaceModel(model).merge(name_of(5), name_of(6))
    FaceModel(model).rename(name_of(7), "A later name")
    with pytest.raises(OneShotError, match="merged with someone else meanwhile"):
        merged_meanwhile.carry_out()
    renamed_meanwhile.carry_out()
    assert Tombstones.read(root).of_names(["A later name"])[0]
    assert name_of(6) in enrolled(model)
