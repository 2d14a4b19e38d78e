"""Finds people's names in running text, as whole words, whatever their case, accents and punctuation."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NamedTuple

from oneshot_dist.files.names import name_key

# These scripts put no spaces between words, so each letter is taken for one: Thai, kana and Han.
_UNSPACED = "\u0e01-\u0e4e\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u9fff\U00020000-\U0003ffff"


class Words(NamedTuple):
    keys: tuple[str, ...]  # as `name_key` gives them
    spans: list[tuple[int, int]]  # where each starts and ends in the text


class Mention(NamedTuple):
    first: int  # the number of the name's first word in the text
    end: int  # the number of the word after its last
    person_ids: frozenset[str]  # several if they are namesakes


def split_words(text: str) -> Words:
    found = list(_word_pattern().finditer(text))
    return Words(tuple(_word_key(word[0]) for word in found), [word.span() for word in found])


class NameIndex:
    """Looks people up by their names and aliases."""

    def __init__(self, ids_and_names: Iterable[tuple[str, str]]) -> None:
        ids: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
        self._most_words: dict[str, int] = {}  # by first word, in any name
        for person_id, name in ids_and_names:
            if keys := split_words(name).keys:
                ids[keys].append(person_id)
                self._most_words[keys[0]] = max(len(keys), self._most_words.get(keys[0], 0))
        self._ids = dict(ids)

    def called(self, name: str) -> frozenset[str]:
        """Returns the ids of everyone who goes by exactly this name."""
        return frozenset(self._ids.get(split_words(name).keys, ()))

    def mentions(self, words: Words) -> list[Mention]:
        """Returns the names in a text. The longest wins, so "Ann Lee Smith" does not mention an Ann Lee."""
        found, first, keys = [], 0, words.keys
        while first < len(keys):
            longest = min(self._most_words.get(keys[first], 0), len(keys) - first)
            for end in range(first + longest, first, -1):
                if ids := self._ids.get(keys[first:end]):
                    found.append(Mention(first, end, frozenset(ids)))
                    first = end
                    break
            else:
                first += 1
        return found


_word_key = lru_cache(maxsize=1 << 16)(name_key)


@cache
def _word_pattern() -> re.Pattern[str]:
    """Python's `\\w` leaves out combining marks, which are part of a word in scripts such as Devanagari."""
    marks = "".join(chr(code) for code in range(0x300, 0x3100) if unicodedata.category(chr(code))[0] == "M")
    letter = rf"[^\W_{_UNSPACED}]"
    return re.compile(rf"[{_UNSPACED}][\u3099\u309a]?|{letter}+(?:[{marks}]+{letter}*)*")
