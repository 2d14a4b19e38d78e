"""Runs `oneshot doctor`. Every check gives one line, and any that fails makes the exit code 1."""

import platform
import secrets
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.metadata import version
from typing import Any

from oneshot_dist.errors import OneShotError, PartlyFailedError
from oneshot_dist.execution.cluster import is_embedded, local_cores
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.records import sha256
from oneshot_dist.spec.tools import DoctorSpec

_PACKAGES = ("torch", "ray", "deepspeed", "pyarrow", "onnxruntime", "numba", "s3fs")
_DECODERS = ("oneshot_dist.files.images", "av", "torchcodec.decoders")


def run(spec: DoctorSpec) -> dict[str, Any]:
    checks: dict[str, Callable[[], str]] = {"versions": _versions, "decoders": _decoders, "machine": _machine}
    checks |= {name: partial(_hub_file, name) for name in ("yunet", "sface")}
    checks |= {path: partial(_check_path, Location.of(path)) for path in spec.paths}
    if not is_embedded():
        from oneshot_dist.commands.doctor import cluster

        checks |= {
            "cluster": cluster.resources,
            "nodes": lambda: cluster.same_on_all_nodes(_versions),
            "collective": cluster.collective,
        }
    summary, failed = {}, []
    for name, check in checks.items():
        try:
            summary[name] = check()
        except Exception as error:  # A check must report a failure of any kind.
            summary[name] = f"FAILED: {str(error).strip().splitlines()[-1] if str(error) else repr(error)}"
            failed.append(name)
    if failed:
        raise PartlyFailedError(f"these checks failed: {', '.join(failed)}", summary)
    return summary


def _versions() -> str:
    packages = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    return f"Python {platform.python_version()}, {packages}"


def _decoders() -> str:
    for name in _DECODERS:
        import_module(name)
    return "images, video and GPU JPEG load"


def _machine() -> str:
    import psutil
    import torch

    gpus = []
    for number in range(torch.cuda.device_count()):
        torch.ones(8, 8, device=f"cuda:{number}").square().sum().item()  # A wrong driver fails only here.
        gpu = torch.cuda.get_device_properties(number)
        gpus.append(f"{gpu.name} with {gpu.total_memory / 2**30:.0f} GiB")
    shared = psutil.disk_usage("/dev/shm").total / 2**30
    memory = f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {shared:.1f} GiB shared"
    return f"{local_cores()} cores, {memory}, {', '.join(gpus) or 'no GPU'}"


def _hub_file(name: str) -> str:
    from huggingface_hub import try_to_load_from_cache

    from oneshot_dist.files.hub import HUB_FILES

    wanted = HUB_FILES[name]
    if not isinstance(path := try_to_load_from_cache(wanted.repository, wanted.file), str):
        return "not downloaded yet; it is fetched on first use"
    if sha256(Location(path).read()) != wanted.sha256:
        raise OneShotError(f"{path} is damaged; delete it")
    return "downloaded, and its checksum is right"


def _check_path(place: Location) -> str:
    """Checks that a path can be read and, unless it is a file or a model, that it can be written safely."""
    if place.is_file():
        return "a readable file" if place.read_range(0, 1) else "an empty file"
    if (place / "files").is_folder() and (model := Model.latest(place)):
        for file in model.manifest.files():
            file.read(place)
        return f"a model at version {model.version}, with every file whole"
    contents = "holds files" if next(place.files(), None) else "empty"
    probe = place / f".oneshot-probe-{secrets.token_hex(4)}"
    try:
        probe.create(b"first")
    except OSError as error:
        if contents == "empty":
            raise
        return f"{contents}; read-only ({error}), so only for input"
    try:
        probe.create(b"second")
    except FileExistsError:
        return f"{contents}; writable, and a second writer is refused"
    finally:
        probe.delete()
    raise OneShotError("it ignores If-None-Match, so two writers could overwrite each other")
