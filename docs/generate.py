"""Writes the files that are derived from the code. `make generate` runs it.

They are the tables of docs/settings.md, from the specs, and the specs in jobs/paper, from the methods that
`oneshot reproduce` runs. The text above the page's first table is edited in the page itself.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from oneshot_dist.commands.reproduce.methods import METHODS, Method
from oneshot_dist.spec.building import SPECS

PROJECT = Path(__file__).parents[1]
_MARKER = "<!-- `make generate` writes the rest of this page from the fields in oneshot_dist/spec. -->\n"


def generated_files() -> dict[Path, str]:
    """Returns the text that each generated file should hold."""
    page = PROJECT / "docs/settings.md"
    introduction = page.read_text().partition(_MARKER)[0]
    tables = (
        f"\n## {job}\n\n| Setting | Default | Meaning |\n|---|---|---|\n{''.join(_rows(spec))}"
        for job, spec in SPECS.items()
    )
    return {page: introduction + _MARKER + "".join(tables)} | {
        PROJECT / f"jobs/paper/{name}.yaml": _job_file(method)
        for name, method in METHODS.items()
        if method.has_paper_settings
    }


def _rows(spec: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in spec.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _rows(type(field.default), f"{prefix}{name}.")
        elif name != "job":
            yield f"| `{prefix}{name}` | {_default(field)} | {_description(spec, name)}{_choices(field)} |\n"


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return "" if field.default in (None, []) else json.dumps(field.default).strip('"')


def _description(spec: type[BaseModel], name: str) -> str:
    """Returns a field's description. One that only overrides a default takes its base class's."""
    for base in spec.__mro__:
        if (field := getattr(base, "model_fields", {}).get(name)) and field.description:
            return field.description
    raise ValueError(f"{spec.__name__}.{name} needs a description")


def _choices(field: FieldInfo) -> str:
    for kind in (field.annotation, *get_args(field.annotation)):
        if get_origin(kind) is Literal:
            return ". One of " + ", ".join(f"`{choice}`" for choice in get_args(kind))
    return ""


def _job_file(method: Method) -> str:
    job: dict[str, Any] = {"job": "train", "shards": "shards", "out": "model"}
    for key, value in method.settings.items():
        section, name = key.split(".")
        job.setdefault(section, {})[name] = value
    return (
        f"# {method.title}, with Guo and Zhang's settings. docs/papers.md explains them.\n"
        "# `make generate` writes this file from oneshot_dist/commands/reproduce/methods.py.\n"
        + yaml.safe_dump(job, sort_keys=False)
    )


if __name__ == "__main__":
    files = generated_files()
    for obsolete in set(PROJECT.glob("jobs/paper/*.yaml")) - files.keys():
        obsolete.unlink()
    for path, text in files.items():
        path.write_text(text)
