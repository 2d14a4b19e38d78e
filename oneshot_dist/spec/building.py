"""Builds a spec from its defaults, then from given values, and then from `--set key=value`."""

import difflib
from collections.abc import Iterable, Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from oneshot_dist.errors import OneShotError
from oneshot_dist.spec import ChainSpec, JobSpec

SPECS = {kind.model_fields["job"].default: kind for kind in get_args(JobSpec)}
_NO_VALUE = ("", "null", "~")


def build_spec(values: dict[str, Any], assignments: Iterable[str] = (), source: str = "settings") -> JobSpec:
    """Returns the validated spec of the job that `values` names. Errors start with `source`."""
    if values.get("job") == "chain":
        return _build_chain(values, assignments, source)
    flat = dict(_flatten(values))
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise OneShotError(f"--set {assignment}: expected key=value")
        flat[key.strip()] = value
    kind = SPECS.get(str(flat.get("job")))
    if kind is None:
        raise OneShotError(f"{source}: `job` must be one of {', '.join(SPECS)}")
    known = list(setting_names(kind))
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        if key not in known:
            if value in _NO_VALUE and any(name.startswith(f"{key}.") for name in known):
                continue  # a section whose lines are all commented out
            raise OneShotError(f"{source}: unknown setting {key}; did you mean {_nearest(key, known)}?")
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = None if value in _NO_VALUE else value
    try:
        return kind.model_validate(nested)
    except ValidationError as error:
        faults = (
            ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))
            for fault in error.errors()
        )
        raise OneShotError(f"{source}: {'; '.join(faults)}") from None


def _build_chain(values: dict[str, Any], assignments: Iterable[str], source: str) -> ChainSpec:
    steps = values.get("steps")
    is_list = isinstance(steps, list) and all(
        isinstance(step, dict) and step.get("job") != "chain" for step in steps
    )
    if not is_list or not steps or values.keys() != {"job", "steps"}:
        raise OneShotError(f"{source}: a chain has only `steps`, which is a list of other jobs")
    by_step: dict[str, list[str]] = {str(number): [] for number in range(1, len(steps) + 1)}
    for assignment in assignments:
        number, _, rest = assignment.partition(".")
        if number not in by_step:
            raise OneShotError(
                f"--set {assignment.partition('=')[0]}: start with the step's number, as in 2.seed=1"
            )
        by_step[number].append(rest)
    built = [
        build_spec(step, step_assignments, f"{source}, step {number}")
        for step, (number, step_assignments) in zip(steps, by_step.items(), strict=True)
    ]
    return ChainSpec.model_validate({"steps": built})


def setting_names(kind: type[BaseModel]) -> Iterator[str]:
    """Yields the name of every setting of a spec, with a dot after the section's name if it is in one."""
    for name, field in kind.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from (f"{name}.{inner}" for inner in setting_names(type(field.default)))
        else:
            yield name


def _flatten(values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{name}", inner) for name, inner in value.items())
        else:
            yield key, value


def _nearest(key: str, known: list[str]) -> str:
    in_a_section = [name for name in known if name.endswith(f".{key}")]
    return " or ".join(in_a_section or difflib.get_close_matches(key, known, n=1, cutoff=0))
