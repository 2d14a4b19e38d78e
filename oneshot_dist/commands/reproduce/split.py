"""Makes the one-shot paper's split from any labelled shards, and verification pairs from unseen people."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import combinations, islice
from typing import Any

import numpy as np
import pyarrow as pa

from oneshot_dist.commands.ingest.folder import SHARD_PHOTOS
from oneshot_dist.commands.ingest.job import finish_shards
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.records import fingerprint
from oneshot_dist.formats.shards.shard_set import MANIFEST, STRANGER, Shard, Shards, ShardWriter, slice_crops
from oneshot_dist.formats.shards.stats import count_shards

_BASE_TESTS = 5  # photos of each base person at most, as in the paper; and at most 3 in 10
_LOW_SHOT_TESTS = 20
_PAIRS = 3000  # of each kind, at most


def split_shards(whole: Shards, folder: Location, base_photos: int, low_shot: int | None, seed: int) -> None:
    """Splits the shards into `train` and `test` under `folder`.

    People with more than `base_photos` photos are base people, and those with one are strangers. The rest
    keep one photo for training, as do enough base people to make `low_shot`, or a quarter of all.
    """
    rng, keys = np.random.default_rng(seed), _keys_by_label(whole)
    keys.pop(STRANGER, None)
    candidates = [int(label) for label in rng.permutation(sorted(keys)) if len(keys[label]) > 1]
    candidates.sort(key=lambda label: len(keys[label]) > base_photos)
    scarce = sum(len(keys[label]) <= base_photos for label in candidates)
    count = max(scarce, low_shot or len(candidates) // 4)
    if count < 2 or len(candidates) - count < 2:
        raise OneShotError(
            f"{whole.root}: the split needs at least two base people, with more than {base_photos} photos, "
            "and two low-shot people with two or more; "
            f"it would have {max(0, len(candidates) - count)} and {count}"
        )
    train: set[int] = set()
    unused: set[int] = set()
    for place, label in enumerate(candidates):
        person_keys = rng.permutation(keys[label]).tolist()
        tests = min(_BASE_TESTS, len(person_keys) - base_photos, max(1, 3 * len(person_keys) // 10))
        train.update(person_keys[:1] if place < count else person_keys[tests:])
        unused.update(person_keys[1 + _LOW_SHOT_TESTS :] if place < count else ())
    how = whole.manifest.fingerprint, base_photos, count, seed
    _copy(whole, folder / "train", train.__contains__, fingerprint(*how, "train"))
    _copy(
        whole, folder / "test", lambda key: key not in train and key not in unused, fingerprint(*how, "test")
    )


def write_unseen_pairs(train: Shards, test: Shards, base_photos: int, file: Location, seed: int) -> bool:
    """Writes verification pairs as an InsightFace .bin, and returns whether there were enough to do so.

    The pairs are test photos of people whom phase one never sees.
    """
    enrolled, names = train.people(), test.people()["name"].to_pylist()
    base = set(enrolled["name"].filter(enrolled["photos"].to_numpy() >= base_photos).to_pylist())
    groups = [
        person_keys
        for label, person_keys in _keys_by_label(test).items()
        if label != STRANGER and names[label] not in base
    ]
    same = [pair for person_keys in groups for pair in combinations(person_keys[:_LOW_SHOT_TESTS], 2)]
    if len(groups) < 2 or len(same) < 10:
        return False
    rng, pairs = np.random.default_rng(seed), []
    for place in rng.permutation(len(same))[:_PAIRS]:
        two = rng.choice(len(groups), 2, replace=False)
        pairs += [*same[place], *(int(rng.choice(groups[group])) for group in two)]
    wanted = set(pairs)
    images = {row["key"]: bytes(image) for row, image in _samples(test) if row["key"] in wanted}
    file.write(pickle.dumps(([images[key] for key in pairs], [True, False] * (len(pairs) // 4))))
    return True


def _keys_by_label(shards: Shards) -> dict[int, list[int]]:
    index = pa.concat_tables(
        shard.read_index(shards.root, ["key", "label"]) for shard in shards.manifest.shards
    )
    keys = defaultdict(list)
    for key, label in zip(*index.sort_by("key").to_pydict().values(), strict=True):
        keys[label].append(key)
    return keys


def _samples(shards: Shards) -> Iterator[tuple[dict[str, Any], memoryview]]:
    for shard in shards.manifest.shards:
        index = shard.read_index(shards.root, ["key", "label", "path", "offset", "size"])
        yield from zip(index.to_pylist(), slice_crops(shard.tar.read(shards.root), index), strict=True)


def _copy(whole: Shards, root: Location, keeps: Callable[[int], bool], identity: str) -> None:
    """Copies the samples whose keys `keeps` accepts into new shards, unless that has been done already."""
    if (root / MANIFEST).is_file():
        if Shards.open(root).manifest.fingerprint != identity:
            raise OneShotError(f"{root}: holds another split; delete it or change --out")
        return
    kept = ((row, image) for row, image in _samples(whole) if keeps(row["key"]))
    shards: list[Shard] = []
    while samples := list(islice(kept, SHARD_PHOTOS[-1] // 4)):
        writer = ShardWriter()
        for row, image in samples:
            writer.add(row["key"], row["label"], row["path"], bytes(image))
        shards.append(writer.finish(root, f"{len(shards):06d}"))
    stats = count_shards(root, shards, whole.people()["name"].combine_chunks())
    finish_shards(root, identity, whole.manifest.crop_size, whole.read_detector(), shards, stats)
