"""Checks that a cluster can see the local paths in a spec."""

import os
import tempfile
from collections.abc import Iterator

from pydantic import BaseModel

from oneshot_dist.errors import OneShotError
from oneshot_dist.execution.cluster import on_every_node
from oneshot_dist.spec import ChainSpec, JobSpec

_PLACES = {"source", "test", "shards", "model", "corpus", "results", "out"}  # Workers use these too.
_FILES = {"detector", "embedder", "initial_weights", "pairs", "photos", "report", "file"}
_NAMES = {"none", "yunet", "sface", "pixels", "imagenet"}


def local_paths(settings: BaseModel) -> Iterator[tuple[str, str]]:
    """Yields the name and value of each setting that is a local path."""
    for name, value in settings:
        if isinstance(value, BaseModel):
            yield from local_paths(value)
        elif isinstance(settings, ChainSpec) and name == "steps":
            yield from (path for step in value for path in local_paths(step))
        elif isinstance(value, str) and (name in _PLACES or (name in _FILES and value not in _NAMES)):
            yield from [] if "://" in value else [(name, value)]


def require_shared(spec: JobSpec) -> None:
    """This runs on the cluster before the job, since what one node writes to its disk is lost to the rest."""
    for name, path in local_paths(spec):
        if name == "out":
            folder = os.path.dirname(path.rstrip("/"))
            os.makedirs(folder, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=folder, prefix=".oneshot-probe-") as probe:
                _require_everywhere(name, path, probe.name)
        elif name in _PLACES:
            _require_everywhere(name, path, os.path.dirname(path.partition("{")[0]) if "{" in path else path)
        elif name not in ("report", "file") and not os.path.exists(path):
            raise OneShotError(f"{name} is {path}, which the cluster's head cannot see; give an s3:// URL")


def _require_everywhere(name: str, path: str, probe: str) -> None:
    seen = on_every_node(lambda: os.path.exists(probe))
    if blind := [node for node, exists in seen if not exists]:
        raise OneShotError(
            f"{name} is {path}, which {len(blind)} of the cluster's {len(seen)} nodes cannot see, such as "
            f"{blind[0]}. Give an s3:// URL, or a path that all of them share"
        )
