"""Runs `oneshot learn`: commits a model version in which people have views from an archive."""

import math
from typing import Any

import pyarrow.compute as pc

from oneshot_dist.commands.learn.candidates import Levels, survey
from oneshot_dist.commands.learn.selection import Selection
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model, ModelManifest
from oneshot_dist.formats.results.columns import is_among
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.recognize.enrolment.learnt_views import with_views
from oneshot_dist.recognize.enrolment.refit import refitted_threshold
from oneshot_dist.spec.learn import LearnSpec

# These are in deviations of a stranger's score, from the threshold of the model without its views.
_SURE_ABOVE, _NEAR_BELOW = 0.2, 0.7
_CANDIDATES_A_VIEW = 4  # Some will turn out to be near-duplicates.


def run(spec: LearnSpec) -> dict[str, Any]:
    root, results_root = Location.of(spec.model), Location.of(spec.results)
    summary: dict[str, Any] = {}

    def learnt(model: Model) -> ModelManifest:
        results = Results.open(results_root)
        _require_tagged_by(model, results)
        levels, before = _levels(model), model.views()
        found = survey(results, levels, before["face_id"], _CANDIDATES_A_VIEW * spec.views)
        selection = Selection(model, levels, found, results, spec.views)
        after = with_views(model, selection.views(), "learn")
        old, new = (views.filter(views["vector"].is_valid()) for views in (before, after.views()))
        summary.update(
            people=len(new["person_id"].unique()),
            views=len(new),
            confirmed=pc.sum(new["confirmed"], min_count=0).as_py(),
            added=int((~is_among(new["face_id"], old["face_id"])).sum()),
            taken_back=int((~is_among(old["face_id"], new["face_id"])).sum()),
            photos_read=selection.photos_read,
            previous_threshold=model.manifest.threshold.value,
        )
        return after.manifest

    model = Model.revise(root, learnt)
    return {"version": model.version, **summary, **model.manifest.threshold.summary()}


def _require_tagged_by(model: Model, results: Results) -> None:
    model.require_own_results(results)
    *_, naming = results.manifest.namings.values()
    if (naming.training, naming.merged) != (model.manifest.id, model.manifest.merged):
        raise OneShotError(
            f"{results.root}: the model has been trained or rolled back since these were tagged; "
            "run `oneshot tag` first"
        )


def _levels(model: Model) -> Levels:
    threshold = refitted_threshold(model.without_views())
    if threshold.value is None:  # No match is sure, but confirmed faces can still be learnt from.
        return Levels(math.inf, math.inf)
    deviation = threshold.evidence.deviation
    return Levels(threshold.value + _SURE_ABOVE * deviation, threshold.value - _NEAR_BELOW * deviation)
