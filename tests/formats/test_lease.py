"""Who may take a lease from whom. Every holder here is this process, under another token."""

import pytest

from oneshot_dist.errors import BusyError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats import lease
from oneshot_dist.formats.results.run import running


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 3)
    return Location.of(tmp_path)


@pytest.fixture
def suspended(folder):
    """Returns a holder whose process exists, but whose last heartbeat was long ago."""
    with lease.leased(folder, [], "busy") as holder:
        pass
    (folder / f"leases/{holder.token}").write(b"0")
    return holder


@pytest.mark.parametrize("take", [running, lambda folder: lease.claimed(folder, "another run is writing")])
def test_a_second_writer_is_refused_until_the_first_ends(folder, take):
    with take(folder), pytest.raises(BusyError, match=r"another run is writing.*\(process"), take(folder):
        pass
    with take(folder):
        assert len(list((folder / "leases").files())) == 1
    assert not list((folder / "leases").files())


def test_a_suspended_process_on_this_machine_is_ousted_only_on_request(folder, suspended):
    with pytest.raises(BusyError, match="busy"), lease.leased(folder, [suspended], "busy"):
        pass
    with lease.leased(folder, [suspended], "busy", oust_suspended=True) as holder:
        assert holder != suspended


def test_a_silent_process_on_another_machine_is_ousted(folder, suspended):
    with lease.leased(folder, [suspended.model_copy(update={"machine": "other"})], "busy") as holder:
        assert (folder / f"leases/{holder.token}").is_file()
