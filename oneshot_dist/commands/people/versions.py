"""Lists a model's versions, and rolls back to one."""

from datetime import UTC, datetime
from typing import Any

from oneshot_dist.commands.people.threshold_change import threshold_change
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model, ModelManifest


def list_versions(root: Location) -> list[dict[str, Any]]:
    Model.open(root)
    return [
        {
            "version": model.version,
            "made": datetime.fromtimestamp(model.manifest.made, UTC).isoformat(timespec="seconds"),
            "change": model.manifest.change,
            "people": model.classes - len(model.manifest.retired),
            "threshold": model.manifest.threshold.value,
            "embedder": model.manifest.embedder_id[:8],
        }
        for model in Model.versions(root)
    ]


def rollback(root: Location, version: int | None = None) -> dict[str, Any]:
    """Adds a version that is a copy of an older one: by default, the one before the latest."""
    before = Model.open(root)
    version = version or max(1, before.version - 1)

    def restored(latest: Model) -> ModelManifest:
        nonlocal before
        before, old = latest, Model.open(root, version).manifest
        fields = {name: value for name, value in old if name not in ("change", "made")}
        return latest.draft(f"rollback to {version}", **fields).manifest

    model = Model.revise(root, restored)
    moved = threshold_change(before, model, f"that is what version {version} had")
    return {"version": model.version, "restored": version, **moved}
