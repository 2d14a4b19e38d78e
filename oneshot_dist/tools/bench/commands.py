"""`bench commands` times every command and the Python API as a whole process.

Each time is shown beside its floor, which is the time for the work that the command cannot avoid.
"""

import secrets
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.spreadsheet import read_csv
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.messages import notice
from oneshot_dist.spec.train import NTupleSpec
from oneshot_dist.tools.bench.cases import CASES, Case, read_portraits, write_case
from oneshot_dist.tools.bench.floors import photo_seconds, start_seconds
from oneshot_dist.tools.bench.process import Timed, time_oneshot, time_python


class Step(NamedTuple):
    """One command to time. `@name` in the command stands for a path in the case's folder."""

    title: str
    command: str
    floor: str  # what must start, and what must be done to each photo


_API = "import sys; from oneshot_dist.api import FaceModel; FaceModel(sys.argv[1]).identify(sys.argv[2])"
# Each step uses the outputs of the steps before it.
_STEPS = (
    Step("ingest", "ingest @train --out @shards --face central --detector DETECTOR", "OpenCV + search"),
    Step("train", "train @shards --out @model --embedder EMBEDDER", "torch + views"),
    Step("tag", "tag @model @test --out @results", "torch + search + embed"),
    Step("people add", "people add @model @new.jpg --name New --face central", "torch"),
    Step("tag, back-filling", "tag @model @test --out @results", "torch"),
    Step("tag, nothing new", "tag @model @test --out @results", "Arrow"),
    Step("export, CSV", "export @results --out @tags.csv", "Arrow"),
    Step("export, XMP", "export @results --format xmp --out @sidecars", "Arrow"),
    Step("run, an export", "run @export.yaml", "Arrow"),
    Step("", "ingest @test --out @sample --face central --detector DETECTOR", ""),
    Step("evaluate", "evaluate @model @sample --report @report.html", "torch + embed"),
    Step("verify", "verify @model @pairs.txt --photos @test", "torch + search + embed"),
    Step("review page", "review page @model @results --named --out @review.html", "OpenCV"),
    Step("review import", "review import @model @results @decisions.csv", "Arrow"),
    Step("review audit", "review audit @model", "torch + embed"),
    Step("calibrate", "calibrate @model @sample", "torch + embed"),
    Step("people list", "people list @model", "Arrow"),
    Step("people rename", "people rename @model p0 Renamed", "Arrow"),
    Step("people merge", "people merge @model p1 p2", "torch"),
    Step("model list", "model list @model", "Arrow"),
    Step("model diff", "model diff @model @test --sample 100", "torch"),
    Step("model rollback", "model rollback @model", "Arrow"),
    Step("model export", "model export @model --out @embedder.onnx", "OpenCV"),
    Step("Python: load, identify", "@model @new.jpg", "torch"),
    Step("doctor", "doctor @model", "torch"),
    Step("people erase", "people erase @model p3 --yes", "Arrow"),
)
_SHAPES, _STEPS_OF_A_SHAPE = ("wide", "deep", "huge"), 4
_LEAST_TO_CALIBRATE = 100


def compare(
    portraits: str, cases: list[str], store: str | None, address: str | None, models: dict[str, str]
) -> dict[str, Any]:
    """Returns the seconds, the GiB and the floor's seconds, by command and case."""
    usable = [name for name, case in CASES.items() if store or not case.on_s3]
    if unknown := set(cases) - set(usable):
        raise OneShotError(f"--case {unknown.pop()}: expected one of {', '.join(usable)}; s3 needs --store")
    people, starts = read_portraits(portraits), start_seconds()
    rows: dict[str, dict[str, Any]] = defaultdict(dict)
    for name in cases or usable:
        with tempfile.TemporaryDirectory() as scratch:
            case = CASES[name]
            root = Location.of(store if store and case.on_s3 else scratch) / f"bench-{secrets.token_hex(4)}"
            try:
                write_case(case, people, root)
                timings = list(
                    _time_steps(case, _STEPS[: _STEPS_OF_A_SHAPE if name in _SHAPES else None], root, models)
                )
                per_photo = photo_seconds(Model.open(root / "model"), root / "test/p0/p0_0001.jpg")
                timings += _time_cluster(address, root) if address and name == "tiny" else []
            finally:
                root.delete_folder()
        costs = starts | {work: seconds * case.photos for work, seconds in per_photo.items()}
        costs["views"] = costs["embed"] * -(-NTupleSpec().vectors // case.photos_per_person)
        for step, timed in timings:
            floor = sum(costs[part] for part in step.floor.split(" + "))
            rows[step.title]["floor"] = step.floor
            rows[step.title][name] = {"seconds": timed.seconds, "gib": timed.gib, "floor_seconds": floor}
    return {"cases": cases or usable, "commands": rows}


def _time_steps(
    case: Case, steps: tuple[Step, ...], root: Location, models: dict[str, str]
) -> Iterator[tuple[Step, Timed]]:
    (root / "export.yaml").write(
        f"{{job: export, results: '{root}/results', out: '{root}/t.jsonl'}}".encode()
    )
    for step in steps:
        words = [
            root / word[1:] if word[0] == "@" else models.get(word, word) for word in step.command.split()
        ]
        if words[0] == "calibrate" and case.people < _LEAST_TO_CALIBRATE:
            continue
        if step.title == "review import":
            _write_decisions(root)
        timed = time_python("-c", _API, *words) if step.title.startswith("Python") else time_oneshot(*words)
        if step.title:
            notice(f"{case.photos:,} photos, {step.title}: {timed.seconds:.1f} s, {timed.gib:.2f} GiB")
            yield step, timed


def _write_decisions(root: Location) -> None:
    faces = (line for _, line in read_csv(root / "tags.csv", ["path", "face_id", "candidate"]))
    rows = [f"{face},yes,{candidate}\n" for _, face, candidate in faces if face][:200]
    (root / "decisions.csv").write("".join(["face_id,decision,person\n", *rows]).encode())


def _time_cluster(address: str, root: Location) -> Iterator[tuple[Step, Timed]]:
    (root / "doctor.yaml").write(b"job: doctor")
    submitted = time_oneshot("run", root / "doctor.yaml", "--address", address, "--detach")
    yield Step("run --address --detach", "", "Ray's client"), submitted
    for verb in ("stop", "status", "logs", "list"):
        job = [] if verb == "list" else [submitted.printed["job"]]
        yield Step(f"jobs {verb}", "", "Ray's client"), time_oneshot("jobs", verb, *job, "--address", address)
