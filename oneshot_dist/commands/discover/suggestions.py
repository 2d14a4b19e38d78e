"""Suggests a name for a group of faces, where the captions and labels of its pictures agree on one."""

import re
from collections import Counter, defaultdict
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.files.names import name_key

_WORD = re.compile(r"[^\W\d_]+(?:[-'’](?!s\b)[^\W\d_]+)*|\S")  # noqa: RUF001
_PARTICLES = {"al", "bin", "da", "de", "del", "della", "der", "di", "du", "el", "la", "le", "van", "von"}
_LONGEST_NAME = 4  # words
_LEAST_PICTURES, _LEAST_SHARE = 2, 0.5
_TIMES_AS_COMMON = 5  # An agency's or a city's name is in the captions of other groups too.


def suggest_names(faces: pa.Table) -> dict[str, str]:
    """Returns a name for some of the groups.

    `faces` has a row for each distinct picture of an unnamed face: its `group` or null, its file's labels,
    and as `others` the people who are named on the file's other faces.
    """
    is_labelled = pc.field("caption").is_valid() | pc.field("persons_in_image").is_valid()
    faces = faces.filter(is_labelled | pc.field("region_name").is_valid())
    mentions: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    pictures: Counter[str | None] = Counter()
    everywhere: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    for batch in faces.to_batches(10_000):
        for face in batch.to_pylist():
            names = _names_for(face)
            spellings |= names
            mentions[face["group"]].update(names.keys())
            everywhere.update(names.keys())
            pictures[face["group"]] += 1

    suggestions = {}
    for group, counts in mentions.items():
        elsewhere = max(1, len(faces) - pictures[group])
        agreed = Counter(
            {
                key: count
                for key, count in counts.items()
                if count >= max(_LEAST_PICTURES, _LEAST_SHARE * pictures[group])
                and count / pictures[group] >= _TIMES_AS_COMMON * (everywhere[key] - count) / elsewhere
            }
        )
        if group and (key := _clear_winner(agreed)):
            suggestions[group] = spellings[key]
    return suggestions


def _names_for(face: dict[str, Any]) -> dict[str, str]:
    """Returns, by `name_key`, the names that a picture's labels offer for this face."""
    names = [face["region_name"]] if face["region_name"] else face["persons_in_image"]
    taken = [f" {name_key(name)} " for name in face["others"] or ()]
    keyed = {name_key(name): name for name in names or _possible_names(face["caption"] or "")}
    return {key: name for key, name in keyed.items() if not any(name in f" {key} " for name in taken)}


def _possible_names(caption: str) -> list[str]:
    """Returns every run of two or more capitalised words, which may have particles between them."""
    words, names = _WORD.findall(caption), []
    for start, first in enumerate(words):
        for end in range(start + 1, min(start + _LONGEST_NAME, len(words)) if first[0].isupper() else 0):
            if words[end][0].isupper():
                names.append(" ".join(words[start : end + 1]))
            elif words[end] not in _PARTICLES:
                break
    return names


def _clear_winner(counts: Counter[str]) -> str | None:
    """Returns the commonest name in its longest form, or None if another name is just as common."""
    most = max(counts.values(), default=0)
    commonest = [key for key, count in counts.items() if count == most]
    longest = max(commonest, key=len, default=None)
    return longest if all(key in longest for key in commonest if longest) else None
