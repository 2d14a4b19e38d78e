"""`bench all`: each benchmark that suits this machine, in a process of its own."""

from typing import Any

from oneshot_dist.errors import OneShotError, PartlyFailedError
from oneshot_dist.messages import notice
from oneshot_dist.tools.bench.measure import describe, pick_device
from oneshot_dist.tools.bench.process import time_oneshot

_SUITES = {
    "cpu": (
        "head",
        "feed",
        "ntuple",
        "tag",
        "tag --sizes 4000x3000 --photos 500",
        "tag --sizes 640x480,1024x768,1920x1080,4000x3000 --photos 1000",
    ),
    "cuda": (
        "train --steps 1000",
        "train --architecture iresnet34 --steps 250",
        "train --architecture iresnet34 --steps 200 --people 2000000",
        "head --classes 1000000",
        "head --classes 1000000 --margin",
        "head --classes 15000000",
        "feed",
        "ntuple",
        "tag --embedder iresnet34 --photos 100000",
        "tag --sizes 4000x3000 --photos 10000",
        "tag --sizes 640x480,1024x768,1920x1080,4000x3000 --photos 20000",
    ),
}


def compare(portraits: str, detector: str, embedder: str, only: list[str], device: str) -> dict[str, Any]:
    """Runs the benchmarks and returns their figures. If one fails, the others still run and are reported."""
    place, figures, failed = pick_device(device), {}, []
    suite = [command for command in _SUITES[place.type] if not only or command.split()[0] in only]
    if not suite:
        raise OneShotError(f"--only {only[0]}: no such benchmark runs on {describe(place)}")
    for command in suite:
        name, *options = command.split()
        inputs = [portraits, "--detector", detector, "--embedder", embedder] * (name == "tag")
        notice(f"bench {command}")
        try:
            figures[command] = time_oneshot("bench", name, *inputs, *options, "--device", place.type).printed
        except OneShotError as error:
            notice(str(error))
            failed.append(command)
    summary = {"device": describe(place), "benchmarks": figures}
    if failed:
        raise PartlyFailedError(f"these failed: {'; '.join(failed)}", summary)
    return summary
