"""Works out what the difference between an older gallery and the current one means for stored matches."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.tag.part_writer import match_columns
from oneshot_dist.formats.model.threshold import decide_naming
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.columns import as_mask, is_among, joined
from oneshot_dist.formats.results.index import decode_vectors
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.tables import read_table, with_column

if TYPE_CHECKING:
    from oneshot_dist.recognize.scoring.class_scorer import ClassScorer

_DEVIATIONS = 3.5
_MOST_NEWCOMERS = 4096  # Past this, everyone resembles one of them.
_FACES_A_PASS = 16_384


class GalleryChange:
    """Who has left and who has arrived since an older gallery of the same training."""

    def __init__(self, model: Model, departed: pa.Array, newcomers: np.ndarray) -> None:
        """`departed` are the ids of people who were removed or enrolled anew, and `newcomers` are classes."""
        self._model, self._departed, self._newcomers = model, departed, newcomers

    def can_be_matched(self, rows: pa.Table) -> np.ndarray:
        """Returns the faces whose new match is simply the better of the stored one and the best newcomer."""
        model, newcomers = self._model, self._newcomers
        # The hybrid's choice depends on every class's logit, so two of its matches cannot be compared.
        is_hybrid = model.manifest.scoring.classifier.kind == "hybrid"
        if is_hybrid or not len(newcomers):
            return np.zeros(len(rows), bool)
        is_comparable = as_mask(rows["vector"].is_valid()) & as_mask(rows["rank_score"].is_valid())
        return is_comparable & ~self._has_departed(rows)

    def with_newcomers(
        self, matches: pa.Table, vectors: pa.ChunkedArray, is_chosen: np.ndarray
    ) -> tuple[pa.Table, np.ndarray]:
        """Scores the chosen faces against the newcomers. Returns the matches, and which have changed."""
        found = self._match(vectors if is_chosen.all() else vectors.filter(is_chosen))
        chosen, is_beaten = np.flatnonzero(is_chosen), np.zeros(len(matches), bool)
        person_ids = self._model.people(["person_id"])["person_id"].combine_chunks()
        kind = self._model.manifest.scoring.classifier.kind
        for classifier, stored_rank, columns in (
            (kind, "rank_score", ["candidate_id", "score", "labelled_score", "rank_score", "model_version"]),
            ("ntuple", "ntuple_score", ["ntuple_candidate_id", "ntuple_score", "model_version"]),
        ):
            wins = found[f"{classifier}_rank_score"] > matches[stored_rank].to_numpy()[chosen]
            winners = match_columns(
                {name: pa.array(values[wins]) for name, values in found.items()}, self._model, person_ids
            )
            has_lost = np.zeros(len(matches), bool)
            has_lost[chosen[wins]] = True
            for name in columns:
                stored = matches[name].combine_chunks()
                updated = pc.replace_with_mask(stored, has_lost, winners[name].cast(stored.type))
                matches = with_column(matches, name, updated)
            is_beaten |= has_lost
        return matches, is_beaten

    def may_change(self, faces: pa.Table) -> np.ndarray:
        """Returns the faces whose names the change may affect, judging by their stored matches alone."""
        if not len(self._newcomers):
            return self._has_departed(faces)
        manifest, scores = self._model.manifest, faces["score"].to_numpy()
        unnamed = ~decide_naming(scores, manifest.threshold.value).named
        # To take a named face, a newcomer must be as near to it as its person is. Those two then have
        # a cosine of about the score squared, give or take the scatter of what is left of each.
        least = scores**2 - _DEVIATIONS * manifest.scoring.impostor_spread * (1 - scores**2)
        classes = self._model.classes_of(faces["candidate_id"]).fill_null(0).to_numpy()
        return self._has_departed(faces) | unnamed | (self._newcomer_cosines[classes] >= least)

    def _has_departed(self, faces: pa.Table) -> np.ndarray:
        is_erased = as_mask(faces["ntuple_candidate_id"].is_null())
        return (
            is_erased
            | is_among(faces["candidate_id"], self._departed)
            | is_among(faces["ntuple_candidate_id"], self._departed)
        )

    def _match(self, vectors: pa.ChunkedArray) -> dict[str, np.ndarray]:
        import torch  # It takes seconds to import, and only a night with new people and an index needs it.

        from oneshot_dist.recognize.scoring.class_scorer import decide

        batches = (
            decode_vectors(vectors[start : start + _FACES_A_PASS])
            for start in range(0, len(vectors), _FACES_A_PASS)
        )
        classifier = self._model.manifest.scoring.classifier
        found = [decide(self._scorer.match(torch.from_numpy(features)), classifier) for features in batches]
        return {column: torch.cat([matches[column] for matches in found]).numpy() for column in found[0]}

    @cached_property
    def _scorer(self) -> ClassScorer:
        from oneshot_dist.recognize.scoring.class_scorer import ClassScorer

        return ClassScorer(self._model, "cpu", np.sort(self._newcomers))

    @cached_property
    def _newcomer_cosines(self) -> np.ndarray:
        """Each class's highest cosine with a newcomer."""
        return np.concatenate(list(self._nearest_cosines(self._model.centres(self._newcomers))))

    def _nearest_cosines(self, newcomers: np.ndarray) -> Iterator[np.ndarray]:
        for chunk in self._model.manifest.chunks:
            centres = self._model.class_file(chunk, "centres")[0]
            for block in np.array_split(centres, -(-len(centres) // 4096)):
                yield (block.astype(np.float32) @ newcomers.T).max(1)


def gallery_changes(results: Results, model: Model) -> dict[str, GalleryChange]:
    """Returns the change since each of the results' older galleries whose matches can partly be kept."""
    changes, new = {}, model.active_enrolments()
    for gallery, naming in results.manifest.namings.items():
        if gallery != model.manifest.gallery and naming.training == model.manifest.id:
            old = read_table(results.root, naming.people)
            old_keys, new_keys = (joined(people["person_id"], people["enrolment"]) for people in (old, new))
            departed = old["person_id"].filter(~is_among(old_keys, new_keys)).combine_chunks()
            newcomers = model.classes_of(new["person_id"].filter(~is_among(new_keys, old_keys))).to_numpy()
            if len(newcomers) <= _MOST_NEWCOMERS:
                changes[gallery] = GalleryChange(model, departed, newcomers)
    return changes
