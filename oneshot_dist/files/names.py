"""Compares people's names as they are really typed."""

import unicodedata


def name_key(name: str) -> str:
    """Returns a form of the name that ignores case, accents, spacing and folder names' underscores."""
    letters = unicodedata.normalize("NFKD", name.replace("_", " "))
    # Only the accents of alphabets are dropped, since a mark in a script such as Thai makes another word.
    plain = "".join(letter for letter in letters if not "\u0300" <= letter <= "\u036f")
    return " ".join(plain.casefold().split())
