"""A seeded state machine that does to a model, a corpus and their results what months of use would.

It goes through the command line alone. It keeps its own account of who was merged and erased and of what
was decided about each picture, and checks the results against that after every step.
"""

import csv
import random
import shutil
import subprocess
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count
from operator import itemgetter
from pathlib import Path

from tests.support.commands import command_line, oneshot, sets
from tests.support.fixtures import name_of
from tests.support.patterns import save_pattern
from tests.tag import history_checks as checks
from tests.tag.history_archive import Archive

# The cast is small, so that steps often meet the same people. The gallery has one photo of 22 and 24.
_TRAINED, _STRANGERS = [1, 2, 3, 4, 5, 6, 22, 24], [200, 201, 202, 203]

_REFILING = ["move", "copy", "rename_folder", "re_root"]
_EDITING = ["add", "swap", "save_again", "save_again", "replace", "delete", "delete", "bring_back"]
_COMMANDS = [
    "enrol", "enrol", "add_photo", "merge", "rename", "erase", "erase_two", "rollback", "retrain",
    "review", "review", "review", "limited_run", "limited_run", "switch_index", "switch_index", "idle_run",
]  # fmt: skip
DECK = [*_REFILING, *_EDITING, *_COMMANDS]


@dataclass
class Verdict:
    """The person ids that reviews have given and refused a picture."""

    confirmed: str | None = None
    rejected: set[str] = field(default_factory=set)


class History:
    """A step is a method that returns a description of what it did, or None if it cannot be taken now."""

    def __init__(self, seed, model, training, folder):
        """`training` holds the arguments of `train` for the model's own shards."""
        self._seed, self._chance, self._numbers = seed, random.Random(seed), count(1)
        self._model, self._training, self._folder = model, training, folder
        self._results, self._sidecars = folder / "results", folder / "sidecars"
        self._archive = Archive(folder, _TRAINED + _STRANGERS, self._chance)
        self._steps = []

        ids = {name: person_id for person_id, name in self._people().items()}
        self._patterns = {ids[name_of(person)]: person for person in _TRAINED}  # of the cast, by person id
        self._names = defaultdict(set, {person_id: {name} for name, person_id in ids.items()})
        self._merged = {}  # the id that each merged person now has
        self._merged_in_version = {self._latest_version()["version"]: {}}
        self._erased = set()

        self._verdicts = defaultdict(Verdict)  # by picture
        self._picture_of_face = {}
        self._exports = {}  # the rows after each run
        self._rows = []
        self._sidecars_run = 0
        self._is_indexed = False
        self._knows_merges = True  # Results learn of a merge that was rolled back only from the next run.
        self._is_settled = False  # whether a run of `tag` would find nothing to do

    def run(self, steps):
        """Deals the steps from a shuffled deck, so that even a short history has every kind."""
        try:
            self._catch_up()
            self._take("review")  # This gives the other steps some decisions to lose.
            deck = []
            for _ in range(steps):
                deck = deck or self._chance.sample(DECK, len(DECK))
                self._take(deck.pop())
            self._catch_up()
            self._check_feed(self._exports)
        except BaseException as error:
            error.add_note("\n".join([f"Seed {self._seed}, after these steps:", *self._steps]))
            raise

    def _take(self, step):
        was_settled = self._is_settled
        self._steps.append(f"  {step}")
        description = getattr(self if step in _COMMANDS else self._archive, step)()
        if description is None:
            self._steps.pop()
            return
        self._steps[-1] += f" {description}"
        self._is_settled &= step in ("review", "idle_run")
        self._check()
        if self._chance.random() < 0.6:  # The other changes pile up, as they do in the course of a day.
            face_ids = {row["face_id"] for row in self._rows}
            self._catch_up(moved=self._archive.new_paths if was_settled and step in _REFILING else None)
            if was_settled and step in (*_REFILING, "swap", "save_again"):
                assert {row["face_id"] for row in self._rows} <= face_ids, "a face has lost its id"

    def enrol(self):
        people = self._people()
        enrolled = {person for known, person in self._patterns.items() if self._current(known) in people}
        if not (strangers := [person for person in _TRAINED + _STRANGERS if person not in enrolled]):
            return None
        person, name = self._chance.choice(strangers), self._unused_name()
        self._change(
            "people", "add", self._model, self._new_photo(person), "--name", name, "--different-person"
        )
        (person_id,) = (person_id for person_id, known in self._people().items() if known == name)
        self._patterns[person_id], self._names[person_id] = person, {name}
        return f"pattern {person} as {name} ({person_id})"

    def add_photo(self):
        if not (chosen := self._some_people(1)):
            return None
        photo = self._new_photo(self._patterns[chosen[0]])
        self._change("people", "add", self._model, photo, "--id", chosen[0], "--different-person")
        return f"to {self._describe(chosen[0])}"

    def merge(self):
        if not (chosen := self._some_people(2)):
            return None
        who, into = chosen
        self._merged = {old: into if new == who else new for old, new in self._merged.items()} | {who: into}
        self._change("people", "merge", self._model, who, into)
        return f"{self._describe(who)} into {self._describe(into)}"

    def rename(self):
        if not (chosen := self._some_people(1)):
            return None
        name = self._unused_name()
        self._change("people", "rename", self._model, chosen[0], name)
        self._names[chosen[0]].add(name)
        return f"{self._describe(chosen[0])} to {name}"

    def erase(self):
        """Prefers someone whose enrolment was rolled back, and who so survives only in older versions."""
        accounted_for = {*self._people(), *self._erased}
        for merged in self._merged_in_version.values():
            accounted_for |= {*merged, *merged.values()}
        dropped = [person_id for person_id in self._patterns if person_id not in accounted_for]
        if not (chosen := dropped[:1] or self._some_people(1)):
            return None
        oneshot("people", "erase", self._model, chosen[0], "--yes")
        return self._note_erased(chosen)

    def erase_two(self):
        if not (chosen := self._some_people(2)):
            return None
        commands = [command_line("people", "erase", self._model, person_id, "--yes") for person_id in chosen]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        processes = [subprocess.Popen(command, **quiet) for command in commands]
        errors = [process.communicate()[1] for process in processes]
        assert [process.returncode for process in processes] == [0, 0], errors
        return self._note_erased(chosen)

    def rollback(self):
        if not (older := sorted(self._merged_in_version)[-5:-1]):
            return None
        version = self._chance.choice(older)
        self._knows_merges &= self._merged == self._merged_in_version[version]
        self._merged = dict(self._merged_in_version[version])
        self._change("model", "rollback", self._model, version)
        return f"to version {version}"

    def retrain(self):
        seed = next(self._numbers)
        self._change("train", *self._training, "--out", self._model, *sets(seed=seed, device="cpu"))
        return f"with seed {seed}"

    def review(self):
        """Decides on the picture that was last changed, on one that has a decision, and on others."""
        if any(row["face_id"] not in self._picture_of_face for row in self._rows):
            self._catch_up_before("review")
        # A copy that was saved again before anyone decided on it is a face of its own, as the manual says.
        ids_of_picture = Counter(self._picture_of_face.values())
        rows = {
            self._picture_of_face[row["face_id"]]: row for row in sorted(self._rows, key=itemgetter("path"))
        }
        faces = {picture: row for picture, row in rows.items() if ids_of_picture[picture] == 1}
        decided = [picture for picture, row in faces.items() if row["decision"] in ("confirmed", "rejected")]
        pictures = [self._archive.favourite, self._chance.choice(decided or [None])]
        pictures += self._chance.sample(sorted(rows), 2)
        people, lines, descriptions = self._people(), [], []
        for face in (faces[picture] for picture in pictures if picture in faces):
            decision = self._chance.choice(["confirmed", "confirmed", "rejected", "rejected", "undo"])
            options = [person_id for person_id in self._patterns if person_id in people]
            candidates = [person_id for person_id, name in people.items() if name == face["candidate"]]
            person_id = self._chance.choice(
                (decision == "rejected" and candidates) or options or list(people)
            )
            picture = self._picture_of_face[face["face_id"]]
            self._note_decision(picture, decision, person_id)
            self._archive.favourite = picture
            lines.append([face["face_id"], decision, person_id])
            descriptions.append(f"picture {picture} {decision} {self._describe(person_id)}")
        with (self._folder / "decisions.csv").open("w", newline="") as stream:
            csv.writer(stream).writerows([["face_id", "decision", "person_id"], *lines])
        summary = oneshot("review", "import", self._model, self._results, self._folder / "decisions.csv")
        assert summary["faces_no_longer_there"] == 0, summary
        return ", ".join(descriptions)

    def limited_run(self):
        """Matching against the index reads no image, so neither limit applies to it."""
        limit = self._chance.randint(1, 3)
        if self._chance.random() < 0.5:
            summary = self._tag("--limit", limit)
            assert summary["scored"] - (summary["rescored"] if self._is_indexed else 0) <= limit, summary
            return f"--limit {limit}"
        summary = self._tag(*sets(backfill=1))
        assert self._is_indexed or summary["rescored"] <= 1, summary
        return "backfill=1"

    def switch_index(self):
        self._is_indexed = not self._is_indexed
        options = ["--index" if self._is_indexed else "--no-index", *self._chance.choice([[], ["--limit=2"]])]
        self._tag(*options)
        return " ".join(options)

    def idle_run(self):
        if not self._is_settled:
            self._catch_up_before("idle_run")
        summary = self._tag()
        assert [summary[kind] for kind in ("scored", "moved", "removed", "left")] == [0] * 4, summary
        return "found nothing to do"

    def _catch_up_before(self, step):
        self._steps.pop()
        self._catch_up()
        self._steps.append(f"  {step}")

    def _catch_up(self, moved=None):
        """Runs `tag` with no limit, and checks everything. With `moved`, files have only been refiled."""
        self._steps.append("  tag")
        summary = self._tag()
        if moved is not None:
            assert (summary["scored"], summary["moved"], summary["kept"]) == (0, moved, 0), summary
        if summary["kept"]:  # A folder that was emptied looks like a disk that is not mounted.
            self._steps.append("  tag retract=always")
            summary = self._tag(*sets(retract="always"))
        assert summary["left"] == summary["failed"] == 0, summary
        self._is_settled = True
        self._read_export()
        checks.assert_as_fresh(self._rows, self._fresh_rows(), self._latest_version()["threshold"])
        for row in self._rows:
            picture = self._archive.pictures[str(Path(row["path"]).relative_to(self._archive.root))]
            known = self._picture_of_face.setdefault(row["face_id"], picture)
            assert known == picture, f"picture {picture} has the face id of picture {known}: {row}"
        self._check()

    def _check(self):
        run = self._read_export()
        if self._knows_merges:
            self._check_decisions()
        # Replaying from every run after every step would take quadratic time, so that waits for the end.
        runs = sorted(self._exports)
        self._check_feed({*runs[-3:], runs[len(self._steps) % len(runs)], 0})
        oneshot(
            "export", self._results, "--format=xmp", "--out", self._sidecars, "--since", self._sidecars_run
        )
        self._sidecars_run = run
        roots = {Path(row["path"]).parents[1] for row in self._rows}
        if len(roots) == 1:  # There are two while a limited run has followed only some files to a new root.
            checks.assert_sidecars_match(self._sidecars, self._rows, *roots)
        names = {name for person_id in self._erased for name in self._names[person_id]}
        checks.assert_in_no_byte(names, [self._model, self._results, self._sidecars])

    def _check_feed(self, runs):
        for run in sorted(runs):
            _, changes = checks.export(self._results, self._folder / "feed.jsonl", "--since", run)
            table = checks.replayed(self._exports[run] if run else [], changes)
            checks.assert_same(table, checks.keyed(self._rows), f"the feed since run {run} is not the export")

    def _check_decisions(self):
        for row in self._rows:
            if not (picture := self._picture_of_face.get(row["face_id"])):
                continue  # A limited run found this face, so the next full run will tell whose it is.
            verdict = self._verdicts[picture]
            message = f"picture {picture} has {verdict}, with the merges {self._merged}, but {row}"
            if verdict.confirmed:
                expected = "confirmed", self._current(verdict.confirmed)
                assert (row["decision"], row["person_id"]) == expected, message
                continue
            rejected = set(map(self._current, verdict.rejected))
            assert row["decision"] != "confirmed" and row["person_id"] not in rejected, message
            is_rejected = any(row["candidate"] in self._names[person_id] for person_id in rejected)
            assert (row["decision"] == "rejected") == is_rejected, message

    def _read_export(self):
        run, self._rows = checks.export(self._results, self._folder / "tags.jsonl")
        earlier = self._exports.setdefault(run, self._rows)
        checks.assert_same(
            checks.keyed(self._rows), checks.keyed(earlier), f"the export of run {run} changed"
        )
        return run

    def _fresh_rows(self):
        """Tags with a copy of the model, so that the model itself has no record of these results."""
        fresh = self._folder / "fresh"
        shutil.copytree(self._model, fresh / "model", ignore=shutil.ignore_patterns("uses"))
        oneshot("tag", fresh / "model", self._archive.root, "--out", fresh / "results")
        _, rows = checks.export(fresh / "results", fresh / "tags.jsonl")
        shutil.rmtree(fresh)
        return rows

    def _note_decision(self, picture, decision, person_id):
        verdict = self._verdicts[picture]
        verdict.rejected = {other for other in verdict.rejected if self._current(other) != person_id}
        if decision == "undo":
            del self._verdicts[picture]
        elif decision == "confirmed":
            verdict.confirmed = person_id
        else:
            verdict.rejected.add(person_id)
            if self._current(verdict.confirmed) == person_id:
                verdict.confirmed = None

    def _note_erased(self, chosen):
        """An erase takes with it whoever is merged into the person, and undoes their part in older merges."""
        self._erased |= {person_id for person_id in self._names if self._current(person_id) in chosen}
        for merged in (self._merged, *self._merged_in_version.values()):
            for old in [old for old, new in merged.items() if {old, new} & self._erased]:
                del merged[old]
        for verdict in self._verdicts.values():
            verdict.rejected -= self._erased
            if verdict.confirmed in self._erased:
                verdict.confirmed = None
        self._note_version()
        return " and ".join(map(self._describe, chosen))

    def _change(self, *arguments):
        oneshot(*arguments)
        self._note_version()

    def _note_version(self):
        self._merged_in_version[self._latest_version()["version"]] = dict(self._merged)

    def _tag(self, *options):
        self._knows_merges = True
        return oneshot("tag", self._model, self._archive.root, "--out", self._results, *options)

    def _latest_version(self):
        return max(oneshot("model", "list", self._model)["versions"], key=lambda listed: listed["version"])

    def _people(self):
        """Returns the name of everyone enrolled by their id. They are in order of name, as ids are random."""
        people = sorted(oneshot("people", "list", self._model)["people"], key=lambda person: person["name"])
        return {person["person_id"]: person["name"] for person in people}

    def _some_people(self, number):
        cast = [person_id for person_id in self._people() if person_id in self._patterns]
        if len(cast) <= number:
            return None
        # Those whom a decision or a merge is about are the likeliest to show a fault, so they go first.
        involved = {*self._merged.values()}
        for verdict in self._verdicts.values():
            involved |= {verdict.confirmed, *verdict.rejected}
        self._chance.shuffle(cast)
        if self._chance.random() < 0.6:
            cast.sort(key=lambda person_id: person_id not in involved)
        return cast[:number]

    def _current(self, person_id):
        return self._merged.get(person_id, person_id)

    def _describe(self, person_id):
        return f"{min(self._names[person_id])} ({person_id})"

    def _unused_name(self):
        return f"Newcomer {next(self._numbers):04d}"

    def _new_photo(self, person):
        return save_pattern(self._folder / "enrolled.png", person, 100 + next(self._numbers))
