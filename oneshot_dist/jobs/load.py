"""Reads the values of a job spec from a YAML file."""

import re
from typing import Any

import yaml

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location

_MAX_FILE_BYTES = 1 << 20


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text for the spec to type, so a folder called `no` or `010` keeps its name."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_job_file(path: str) -> dict[str, Any]:
    location = Location.of(path)
    if not location.is_file():
        raise OneShotError(f"{location}: no such file")
    if location.entry().size > _MAX_FILE_BYTES:
        raise OneShotError(f"{location}: larger than 1 MiB, so not a job spec")
    if re.search(
        rb"(?m)(^ *|^[ \w.-]+: *)\xc2\xa0", data := location.read()
    ):  # which YAML takes for a letter
        raise OneShotError(f"{location}: has no-break spaces, as text from a web page does; make them plain")
    try:
        values = yaml.load(data, _TextLoader)
    except yaml.YAMLError as error:
        raise OneShotError(f"{location}: not valid YAML: {error}") from None
    if not isinstance(values, dict):
        raise OneShotError(f"{location}: expected `key: value` lines, starting with `job:`")
    return values
