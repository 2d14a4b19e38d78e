"""Runs `oneshot export`, which writes the tags as a table, as changes, or as files beside the media."""

from typing import Any

from oneshot_dist.commands.export.jsonl import write_jsonl
from oneshot_dist.errors import OneShotError, PartlyFailedError
from oneshot_dist.files.spreadsheet import write_csv
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.results.changes import read_changes, require_feed
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import COLUMNS, extra_columns, read_tags
from oneshot_dist.spec.tag import ExportSpec

_FORMS = {"csv": "csv", "jsonl": "jsonl", "ndjson": "jsonl", "vtt": "vtt"}  # by extension


def run(spec: ExportSpec) -> dict[str, Any]:
    results, out = Results.open(Location.of(spec.results)), Location.of(spec.out)
    suffix = out.name.lower().rpartition(".")[2]
    if not (form := spec.format or _FORMS.get(suffix)):
        raise OneShotError(f"{out}: its name does not tell the format; add --format csv, jsonl, xmp or vtt")
    # The results have a holder while a run is going, or after it was killed. That run may add more
    # changes, so `--since` must not skip it yet.
    summary = {"format": form, "run": results.manifest.run - bool(results.manifest.holder), "out": out.url}
    require_feed(results, spec.since or 0)
    if form in ("xmp", "vtt"):
        # This is imported here because the image readers take a while to load.
        from oneshot_dist.commands.export.sidecars import Sidecars

        sidecars = Sidecars(results, out, form)
        sidecars.update(spec.since or 0)
        summary = sidecars.counts | summary
        if sidecars.faults:
            count = len(sidecars.faults)
            raise PartlyFailedError(f"{sidecars.faults[0]}. Sidecars left as they were: {count:,}", summary)
        return summary
    columns = [*COLUMNS, *extra_columns(results).values()]
    if spec.since is not None:
        columns.insert(0, "change")
    tables = read_tags(results) if spec.since is None else read_changes(results, spec.since)
    return {"rows": (write_csv if form == "csv" else write_jsonl)(out, columns, tables)} | summary
