"""Works out whom the labels in a file speak of, among the people who are enrolled now.

Results store labels as they were written, so enrolling, renaming or aliasing someone needs no file read.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from oneshot_dist.files.mentions import NameIndex, split_words
from oneshot_dist.formats.results.columns import as_mask, joined
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.tables import read_table

NAME_REMOVED = "(name removed)"  # the clash with a region whose name someone took off, or an erase did


class Match(NamedTuple):
    """What the model and the reviewers say about one face that has labels."""

    face_id: str
    candidate_id: str | None
    margin: float  # the score less the threshold, or NaN if no score would name the face
    caption_margins: list[float]  # as its gallery's snapshot has them
    is_named: bool  # by its score alone
    confirmed_id: str | None  # by a review


class Verdict(NamedTuple):
    """How a file's labels change the naming of a face."""

    region_id: str | None = None  # whom a region confirms
    is_blocked: bool = False  # whether a region says that the face is not its candidate's
    by_caption: bool = False  # whether the face is named only because its candidate is mentioned
    clash: str | None = None  # the name in the labels that the face disagrees with


class EnrolledNames:
    """The names and aliases of the current gallery's people. They are indexed only once a label needs it."""

    def __init__(self, results: Results) -> None:
        manifest = results.manifest
        files = [*(naming.people for naming in list(manifest.namings.values())[-1:]), manifest.aliases]
        self._root, self.files = results.root, [file for file in files if file]

    @cached_property
    def index(self) -> NameIndex:
        return NameIndex(pair for table in self._tables for pair in _pairs(table))

    @cached_property
    def by_id(self) -> dict[str, str]:
        return dict(_pairs(self._tables[0]))

    @cached_property
    def _tables(self) -> list[pa.Table]:
        return [read_table(self._root, file, ["person_id", "name"]) for file in self.files]


class LabelJudge:
    """Weighs the labels of pictures against their faces' matches."""

    def __init__(self, names: EnrolledNames, is_rejected: Callable[[str, str | None], bool]) -> None:
        """`is_rejected` tells whether a review said that a face is not a person's."""
        self._names, self._is_rejected = names, is_rejected

    def verdicts(self, rows: pa.Table, matches: list[Match]) -> list[Verdict]:
        """Returns a verdict for each row. The rows must include every labelled face of their pictures."""
        pictures: dict[str, list[int]] = {}
        for number, picture in enumerate(joined(rows["path"], rows["member"]).to_pylist()):
            pictures.setdefault(picture, []).append(number)
        captions, persons = rows["caption"].to_pylist(), rows["persons_in_image"].to_pylist()
        verdicts = list(map(self._by_region, matches, rows["region_name"].to_pylist(), strict=True))
        has_region = as_mask(rows["region_name"].is_valid())
        for numbers in pictures.values():
            caption, listed = captions[numbers[0]], persons[numbers[0]] or []
            # Most faces are strangers, whom no mention could name, so their captions are not even searched.
            if (caption or listed) and any(_is_within_reach(matches[number]) for number in numbers):
                faces = {number: matches[number] for number in numbers}
                mentioned = self._mentioned(caption, listed)
                for number in self._named_by_mention(faces, verdicts, mentioned):
                    verdicts[number] = verdicts[number]._replace(by_caption=True)
                if len(numbers) == 1 and not has_region[numbers[0]]:
                    clash = self._clash_with_mentions(matches[numbers[0]], mentioned, listed)
                    verdicts[numbers[0]] = verdicts[numbers[0]]._replace(clash=clash)
        return verdicts

    def _by_region(self, match: Match, name: str | None) -> Verdict:
        if name is None:
            return Verdict()
        ids, shown = self._names.index.called(name), name or NAME_REMOVED
        if match.confirmed_id:
            return Verdict(clash=None if match.confirmed_id in ids else shown)
        if ids and all(self._is_rejected(match.face_id, person_id) for person_id in ids):
            return Verdict(clash=shown)
        is_other = match.candidate_id not in ids
        would_be_named = match.is_named and not self._is_rejected(match.face_id, match.candidate_id)
        return Verdict(
            region_id=next(iter(ids)) if len(ids) == 1 else None,
            is_blocked=is_other,
            clash=shown if is_other and would_be_named else None,
        )

    def _mentioned(self, caption: str | None, listed: list[str]) -> set[str]:
        index = self._names.index
        in_caption = (mention.person_ids for mention in index.mentions(split_words(caption or "")))
        return set().union(*in_caption, *map(index.called, listed))

    def _named_by_mention(
        self, faces: dict[int, Match], verdicts: list[Verdict], mentioned: set[str]
    ) -> list[int]:
        """Returns the faces that a mention names. That is at most the best face of a person who has none."""
        taken, undecided = set[str | None](), []
        for number, match in faces.items():
            verdict = verdicts[number]
            if confirmed_id := match.confirmed_id or verdict.region_id:
                taken.add(confirmed_id)
            elif verdict.is_blocked or self._is_rejected(match.face_id, match.candidate_id):
                continue
            elif match.is_named:
                taken.add(match.candidate_id)
            elif match.candidate_id in mentioned and match.margin >= -_allowance(match, len(mentioned)):
                undecided.append(number)
        named = []
        for number in sorted(undecided, key=lambda number: (-faces[number].margin, faces[number].face_id)):
            if faces[number].candidate_id not in taken:
                taken.add(faces[number].candidate_id)
                named.append(number)
        return named

    def _clash_with_mentions(self, match: Match, mentioned: set[str], listed: list[str]) -> str | None:
        """Returns whom the labels name, if the picture's only face is named as none of them."""
        is_named = match.is_named and not self._is_rejected(match.face_id, match.candidate_id)
        if match.confirmed_id or not is_named or match.candidate_id in mentioned:
            return None
        return "; ".join(listed or sorted(self._names.by_id[person_id] for person_id in mentioned)) or None


def _is_within_reach(match: Match) -> bool:
    return match.is_named or match.margin >= -_allowance(match, 1)


def _allowance(match: Match, people: int) -> float:
    """Returns how far below the threshold a score may be, when this many people are mentioned."""
    step = (people - 1).bit_length()
    return match.caption_margins[step] if step < len(match.caption_margins) else 0.0


def _pairs(people: pa.Table) -> list[tuple[str, str]]:
    return list(zip(people["person_id"].to_pylist(), people["name"].to_pylist(), strict=True))
