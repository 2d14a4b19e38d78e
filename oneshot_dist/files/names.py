"""Compares people's names as they are really typed."""

import re
import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

# Only the accents of alphabets are dropped, since a mark in a script such as Thai makes another word.
_ACCENTS = re.compile("[\u0300-\u036f]")
# Unicode does not split these into a plain letter and an accent, but people type them so.
_TYPED_AS = {
    "ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ŧ": "t", "æ": "ae", "œ": "oe", "þ": "th",
    "\N{LATIN SMALL LETTER DOTLESS I}": "i", "\N{RIGHT SINGLE QUOTATION MARK}": "'", "_": " ",
}  # fmt: skip


def name_key(name: str) -> str:
    """Returns a form of the name that ignores case, accents, spacing and folder names' underscores."""
    return " ".join(_plain_letters(name).split())


def name_keys(names: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns `name_key` of every name, and an empty key for a missing one.

    The names are converted as one text, which is several times quicker than a call for each.
    """
    keys = []
    for chunk in filter(len, names.chunks):
        lines = pc.replace_substring(chunk.fill_null(""), "\n", " ")
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0].as_py()
        plain = pc.split_pattern(_plain_letters(text), "\n").values
        keys.append(pc.binary_join(pc.utf8_split_whitespace(pc.utf8_trim_whitespace(plain)), " "))
    return pa.chunked_array(keys, pa.string())


def _plain_letters(text: str) -> str:
    text = unicodedata.normalize("NFKD", text).casefold()
    if not text.isascii():
        text = _ACCENTS.sub("", text)
    for letter, typed in _TYPED_AS.items():
        text = text.replace(letter, typed)
    return text
