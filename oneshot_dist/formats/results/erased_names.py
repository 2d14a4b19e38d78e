"""Keeps the names of erased people out of the captions and other labels that results store.

The files still hold those names, so the results remember them as a model does, by salted hashes.
"""

from functools import cache

import pyarrow as pa

from oneshot_dist.files.mentions import Words, split_words
from oneshot_dist.formats.model.tombstones import Tombstone, Tombstones
from oneshot_dist.formats.results.columns import as_mask, has_names
from oneshot_dist.formats.results.labels import EnrolledNames
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.tables import with_column

_MOST_WORDS = 6  # in a name that is found inside a longer text
_GAP = "[erased]"


def remember_names(results: Results, ids: list[str], names: set[str]) -> None:
    """Records an erased person's names, in a form that matches any spelling of them."""
    if keys := {" ".join(split_words(name).keys) for name in names} - {""}:
        remember_tombstones(results, [Tombstones(results.root, results.manifest.erased).new(ids, keys, [])])


def remember_tombstones(results: Results, tombstones: list[Tombstone]) -> bool:
    """Copies the hashes of some tombstones to the results, and returns whether any was new to them."""
    hashes_only = (
        Tombstone(**tombstone.model_dump(include={"ids", "salt", "hashes", "caseless_hashes"}), also=[])
        for tombstone in tombstones
    )
    new = [tombstone for tombstone in hashes_only if tombstone not in results.manifest.erased]
    results.manifest.erased = [*results.manifest.erased, *new]
    return bool(new)


class Redactor:
    """Removes erased people's names from labels, but not a name that an enrolled person goes by too."""

    def __init__(self, results: Results) -> None:
        self._tombstones = Tombstones(results.root, results.manifest.erased)
        self._enrolled = EnrolledNames(results)

    def __call__(self, rows: pa.Table) -> pa.Table:
        if not self._tombstones.all or not has_names(rows).any():
            return rows
        redacted = cache(self._redacted)
        captions = [caption and redacted(caption) for caption in rows["caption"].to_pylist()]
        persons = [
            [name for name in names or () if redacted(name) == name] or None
            for names in rows["persons_in_image"].to_pylist()
        ]
        regions = rows["region_name"].to_pylist()
        is_theirs = [bool(name) and redacted(name) != name for name in regions]
        # An empty name still stops the model from naming the face as someone else.
        regions = ["" if is_erased else name for name, is_erased in zip(regions, is_theirs, strict=True)]
        for name, values in (
            ("caption", captions),
            ("persons_in_image", persons),
            ("region_name", regions),
            ("never_index", as_mask(rows["never_index"]) | is_theirs),
        ):
            rows = with_column(rows, name, pa.array(values, rows.field(name).type))
        return rows

    def _redacted(self, text: str) -> str:
        words = split_words(text)
        spellings = _spellings(text, words)
        matches = self._tombstones.of_names(spelling for spelling, _, _ in spellings)
        erased = {(first, end) for (_, first, end), found in zip(spellings, matches, strict=True) if found}
        enrolled = self._enrolled.index.mentions(words) if erased else []
        pieces, kept_from = [], 0
        for first, end in sorted(erased):
            if not any(mention.first <= first and end <= mention.end for mention in enrolled):
                if (start := words.spans[first][0]) >= kept_from:
                    pieces += [text[kept_from:start], _GAP]
                kept_from = max(kept_from, words.spans[end - 1][1])
        return "".join([*pieces, text[kept_from:]])


def _spellings(text: str, words: Words) -> list[tuple[str, int, int]]:
    """Returns each run of words as it may have been enrolled, with the numbers of its first and end."""
    count = len(words.keys)
    runs = {(first, min(count, first + size)) for first in range(count) for size in range(1, _MOST_WORDS + 1)}
    spellings = [(text, 0, count), (" ".join(words.keys), 0, count)] if count else []
    for first, end in runs:
        written = text[words.spans[first][0] : words.spans[end - 1][1]]
        keys = words.keys[first:end]
        forms = {written, "_".join(written.split()), " ".join(keys), "_".join(keys)}
        spellings += [(form, first, end) for form in forms]
    return spellings
