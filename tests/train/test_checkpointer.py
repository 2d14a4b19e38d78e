import threading
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from oneshot_dist.commands.train.distributed.context import Context
from oneshot_dist.commands.train.phases import checkpointer
from oneshot_dist.commands.train.phases.checkpointer import Checkpointer
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.checkpoints import Checkpoints
from oneshot_dist.nn.head import HeadSettings, ShardedHead
from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.spec.train import CheckpointSpec

ALONE = Context(Ranks(), torch.device("cpu"), 1, 1, print)


def opened(root, **settings):
    return Checkpointer(
        Checkpoints(root, "phase_two", {"seed": 0}), CheckpointSpec(**settings or {"steps": 1}), ALONE
    )


def random_head(ranks=ALONE.ranks):
    head = ShardedHead(torch.randn(len(ranks.share(23)), 4), 23, ranks, HeadSettings(bf16_momentum=True))
    head.rows.velocity.normal_()
    return head


def save(root, step, head):
    saver = opened(root)
    saver.after_step(step, head)
    saver.close()


def test_rows_are_stored_by_class_and_only_the_last_checkpoint_is_kept(anywhere, monkeypatch):
    monkeypatch.setattr(checkpointer, "CHUNK_ROWS", 5)
    save(anywhere, 1, random_head())
    save(anywhere, 2, saved := random_head())
    shards = [random_head(Ranks(rank, 3)) for rank in range(3)]
    for shard in shards:
        opened(anywhere).restore_head(shard)
    assert_close(
        [torch.cat(parts) for parts in zip(*(shard.rows for shard in shards), strict=True)],
        list(saved.rows),
        rtol=0,
        atol=0,
    )
    assert len((anywhere / "checkpoints/phase_two/states").children()) == 1


def test_training_goes_on_while_a_checkpoint_is_written_and_a_half_written_one_is_never_picked(
    tmp_path, monkeypatch
):
    root, head = Location.of(tmp_path), random_head()
    save(root, 1, head)
    write, half_way, go_on = Location.write, threading.Event(), threading.Event()

    def stalling_write(file, data):
        write(file, data)
        half_way.set()
        assert go_on.wait(60)

    monkeypatch.setattr(Location, "write", stalling_write)
    saver, expected = opened(root), head.rows.weights.clone()
    saver.after_step(2, head)
    head.rows.weights.zero_()
    assert half_way.wait(60) and opened(root).first_step == 1
    go_on.set()
    saver.close()
    opened(root).restore_head(head)
    assert opened(root).first_step == 2 and torch.equal(head.rows.weights, expected)


def test_with_no_memory_for_a_copy_training_waits_for_the_write(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpointer.psutil, "virtual_memory", lambda: SimpleNamespace(available=0))
    opened(Location.of(tmp_path)).after_step(1, random_head())
    assert opened(Location.of(tmp_path)).first_step == 1


def test_checkpoints_follow_the_clock(tmp_path):
    for name, minutes, expected in (("soon", 1e-9, 100), ("late", 60, 0)):
        saver = opened(Location.of(tmp_path / name), minutes=minutes)
        for step in range(1, 120):
            saver.after_step(step, random_head())
        saver.close()
        assert opened(Location.of(tmp_path / name)).first_step == expected


def test_broken_weights_never_replace_a_good_checkpoint(tmp_path):
    root, head = Location.of(tmp_path), random_head()
    save(root, 1, head)
    head.rows.weights[3, 1] = torch.nan
    with pytest.raises(OneShotError, match="not finite at step 2"):
        save(root, 2, head)
    assert opened(root).first_step == 1


def test_an_altered_checkpoint_is_named(tmp_path):
    save(Location.of(tmp_path), 1, random_head())
    next(tmp_path.rglob("head-*")).write_bytes(b"")
    with pytest.raises(OneShotError, match=r"head-0+\.safetensors: cut or altered"):
        opened(Location.of(tmp_path)).restore_head(random_head())
