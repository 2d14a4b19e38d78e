"""Reads the other names that a model's people go by."""

from oneshot_dist.formats.model.version import ModelManifest


def current_aliases(manifest: ModelManifest) -> dict[str, list[str]]:
    """Returns each person's aliases by their id, including those of anyone who was merged into them.

    The manifest keeps a merged person's names under their old id. If the merge is rolled back and they are
    then erased, their names thus leave every version with them.
    """
    aliases: dict[str, list[str]] = {}
    for person_id, names in manifest.aliases.items():
        known = aliases.setdefault(manifest.merged.get(person_id, person_id), [])
        known += [name for name in names if name not in known]
    return aliases
