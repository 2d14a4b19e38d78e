"""Tells the user when a change to the gallery has moved the threshold, and why."""

from typing import Any

from oneshot_dist.formats.model.version import Model


def threshold_change(before: Model, after: Model, cause: str | None = None) -> dict[str, Any]:
    """Returns the entries of a command's summary that describe the move, or none if there was no move."""
    old, new = before.manifest.threshold, after.manifest.threshold
    if old.value == new.value:
        return {}
    why = cause or _cause(before, after)
    if new.value is None:
        why += f". The model now names nobody: {new.basis}"
    return {"threshold_change": f"from {_level(old.value)} to {_level(new.value)}, because {why}"}


def _level(value: float | None) -> str:
    return "none" if value is None else f"{value:.4f}"


def _cause(before: Model, after: Model) -> str:
    """Names what differs among the things that a threshold is fitted from."""
    old, new = before.manifest.threshold.evidence, after.manifest.threshold.evidence
    old_people, new_people = (int(model.is_active.sum()) for model in (before, after))
    causes = []
    if old_people != new_people:
        causes.append(f"the people whom a stranger could match went from {old_people:,} to {new_people:,}")
    if old.top_impostor_scores and new.top_impostor_scores:
        old_top, new_top = (f"{evidence.top_impostor_scores[0]:.2f}" for evidence in (old, new))
        if old_top != new_top:
            causes.append(f"the highest score between two different people went from {old_top} to {new_top}")
    if old.genuine_trials != new.genuine_trials:
        causes.append(
            "the pairs of photos of one person, which show how many faces will be recognised, went from "
            f"{old.genuine_trials:,} to {new.genuine_trials:,}"
        )
    return "; ".join(causes) or "the scores among the enrolled photos were measured again"
