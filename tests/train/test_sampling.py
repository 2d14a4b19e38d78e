"""Tests which samples each step and each worker gets."""

from collections import Counter
from itertools import chain

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oneshot_dist.commands.train.class_layout import ClassLayout
from oneshot_dist.commands.train.data.assignment import SampleAssignment
from oneshot_dist.commands.train.data.stream import Stream
from oneshot_dist.commands.train.phases.phase_two import Oversampler
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.shards.shard_set import Shards
from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.spec.train import TrainSpec

SPEC = TrainSpec(shards="shards", out="model")


def positions_of(assignment, rank):
    return [
        position for block in assignment.blocks(rank) for sample_range in block for position in sample_range
    ]


@given(st.integers(0, 200), st.integers(1, 5), st.integers(1, 9))
def test_every_position_is_assigned_once_and_evenly(total, workers, block_samples):
    shares = [
        positions_of(SampleAssignment([range(total)], [1] * workers, block_samples), rank)
        for rank in range(workers)
    ]
    assert sorted(chain(*shares)) == list(range(total))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


@given(
    st.integers(1, 20),
    st.lists(st.tuples(st.integers(1, 7), st.integers(1, 40), st.integers(0, 6)), max_size=4),
)
def test_what_is_left_can_be_assigned_again_to_any_number_of_workers(steps, attempts):
    unread, used = [range(12 * steps)], []
    for workers, block_samples, steps_taken in attempts:
        sizes = np.diff(Ranks(0, workers).bounds(12)).tolist()
        assignment = SampleAssignment(unread, sizes, block_samples)
        used += chain(
            *(positions_of(assignment, rank)[: steps_taken * size] for rank, size in enumerate(sizes))
        )
        unread = assignment.unread_after(steps_taken)
        assert sum(map(len, unread)) % 12 == 0
    assert sorted(chain(used, *unread)) == list(range(12 * steps))


def test_each_epoch_of_a_stream_has_each_wanted_sample_once_in_a_new_order(gallery):
    shards = Shards.open(Location.of(gallery.shards))
    class_layout = ClassLayout.from_photo_counts(shards.people()["photos"].to_numpy(), SPEC)
    stream = Stream.over(
        shards, class_layout.rows_by_label(np.arange(class_layout.trained), strangers=False), seed=0
    )
    size = stream.epoch_size
    both = stream.read([range(2 * size)])
    first, second = both["key"][:size].to_pylist(), both["key"][size:].to_pylist()
    assert Counter(both["row"][:size].to_pylist()) == dict.fromkeys(range(19), 6)
    assert len(set(first)) == size and sorted(first) == sorted(second) and first != second
    assert stream.read([range(100, 130), range(5, 9)]) == both.take([*range(100, 130), *range(5, 9)])


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=12), st.integers(0, 99))
def test_an_epoch_of_phase_two_repeats_each_photo_as_asked(classes, start):
    sampler = Oversampler(*np.array(classes).T, seed=3)
    expected = {
        (label, photo): repeats for label, (photos, repeats) in enumerate(classes) for photo in range(photos)
    }
    assert Counter(zip(*sampler.draw(start, sampler.epoch_size), strict=True)) == expected


def test_who_is_low_shot_follows_from_the_photo_counts():
    class_layout = ClassLayout.from_photo_counts(np.array([1, 0, 8, 3, 12]), SPEC)
    assert (class_layout.labels.tolist(), class_layout.base) == ([2, 4, 0, 3], 2)
    assert class_layout.repeats(None).tolist() == [1, 1, 10, 3]
    assert class_layout.repeats(100).tolist() == [1, 1, 100, 100]
    with pytest.raises(OneShotError, match="add --embedder sface"):
        ClassLayout.from_photo_counts(np.array([1, 1, 9]), SPEC)


def test_a_stream_repeats_low_shot_photos_all_through_the_epoch(gallery):
    shards = Shards.open(Location.of(gallery.shards))
    class_layout = ClassLayout.from_photo_counts(shards.people()["photos"].to_numpy(), SPEC)
    repeats = class_layout.repeats(20)
    stream = Stream.over(
        shards, class_layout.rows_by_label(np.arange(class_layout.classes), False), 0, repeats
    )
    samples = stream.read([range(stream.epoch_size)]).to_pylist()
    assert Counter(sample["row"] for sample in samples) == dict(enumerate(class_layout.photos * repeats))
    assert len({(sample["key"], sample["pixels"]) for sample in samples}) == 141
    places = [place for place, sample in enumerate(samples) if sample["row"] == class_layout.classes - 1]
    assert places[-1] - places[0] > 0.7 * len(samples)


def test_a_label_out_of_range_is_named(gallery):
    with pytest.raises(OneShotError, match=r"index/0+\.parquet: label \d+ is out of range for 5 people"):
        Stream.over(Shards.open(Location.of(gallery.shards)), np.arange(6), seed=0)
