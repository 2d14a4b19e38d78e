"""Keeps buckets small, and their parts few however many runs and workers have added to them."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.execution.executor import map_tasks
from oneshot_dist.formats.results.bucket_tasks import update_buckets
from oneshot_dist.formats.results.columns import GONE, INDEXED_ROWS, ROWS, path_hashes, split_by_hash
from oneshot_dist.formats.results.index import prune_index
from oneshot_dist.formats.results.manifest import AbsentPart, Bucket, Part
from oneshot_dist.formats.results.parts import galleries_of, read_part, write_part
from oneshot_dist.formats.results.snapshot import Results


def compact(results: Results, overwritten: set[int]) -> None:
    """Merges parts, and clears up after the replaced rows of the `overwritten` buckets."""
    stored = results.manifest.buckets
    untidy = {bucket for bucket in results.buckets if _first_to_merge(stored[bucket].parts) is not None}
    update_buckets(results, partial(_compact_bucket, overwritten=overwritten), untidy | overwritten)


def merge_parts(results: Results, bucket: int) -> None:
    """Merges a bucket's last parts, from the first that is not over twice the size of all after it."""
    parts = results.manifest.buckets[bucket].parts
    if (first := _first_to_merge(parts)) is not None:
        rows = results.read_parts(parts[first:], INDEXED_ROWS.names)
        del parts[first:]
        results.append(bucket, rows if first else rows.filter(pc.field("status") != GONE))


def grow_buckets(results: Results, count: int) -> None:
    """Spreads the files over `count` buckets, which must be a multiple of their present number."""
    buckets = [Bucket() for _ in range(count)]
    for split in map_tasks(partial(_split_bucket, results, count), results.buckets, len(results.buckets)):
        for number, bucket in split.items():
            buckets[number] = bucket
    results.manifest.buckets = buckets


def _first_to_merge(parts: list[Part]) -> int | None:
    later_rows = sum(part.rows for part in parts)
    for number, part in enumerate(parts):
        later_rows -= part.rows
        if part.rows <= 2 * later_rows:
            return number
    return None


def _compact_bucket(results: Results, bucket: int, overwritten: set[int]) -> None:
    merge_parts(results, bucket)
    if bucket not in overwritten:
        return
    prune_index(results, bucket)
    for stored in results.part_paths(bucket):
        # An old gallery can be forgotten once only replaced rows refer to it.
        if not stored.is_current.all() and set(stored.part.galleries) - {[*results.manifest.namings][-1]}:
            matches = read_part(results.root, stored.part, ["gallery"])
            stored.part.galleries = galleries_of(matches.filter(stored.of_rows(stored.is_current)))


def _split_bucket(results: Results, count: int, bucket: int) -> dict[int, Bucket]:
    def written(rows: pa.Table) -> dict[int, Part]:
        groups = split_by_hash(rows, path_hashes(rows["path"]), count)
        return {number: write_part(results.root, group) for number, group in groups}

    split = {number: Bucket() for number in range(bucket, count, len(results.buckets))}
    for number, part in written(results.read(bucket, INDEXED_ROWS.names)).items():
        split[number].parts.append(part)
    for absent in results.manifest.buckets[bucket].absent:
        for number, part in written(read_part(results.root, absent, ROWS.names)).items():
            split[number].absent.append(AbsentPart(**dict(part), since=absent.since))
    return split
