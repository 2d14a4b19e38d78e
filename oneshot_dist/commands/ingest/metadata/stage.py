"""Ingests an archive in two passes: one crops its labelled faces, and one shards those that agree."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.ingest.folder import SPILLS, IngestFolder
from oneshot_dist.commands.ingest.metadata.agreement import disagreeing
from oneshot_dist.commands.ingest.metadata.spills import FACES, Cropped
from oneshot_dist.commands.ingest.photos import split_into_shards
from oneshot_dist.errors import BadSourceError, OneShotError
from oneshot_dist.files.hub import read_model_file
from oneshot_dist.files.media import is_tar
from oneshot_dist.files.metadata.sidecars import describe_sidecars, is_sidecar
from oneshot_dist.files.names import name_key
from oneshot_dist.files.photos import is_photo_name, scan_folder, valid_text
from oneshot_dist.files.storage import Location, map_threaded
from oneshot_dist.files.video import is_video
from oneshot_dist.formats.results.index import byte_rows
from oneshot_dist.formats.shards.shard_set import STRANGER, Shard
from oneshot_dist.formats.tables import read_table
from oneshot_dist.spec.ingest import IngestSpec

_CROPPER = "oneshot_dist.commands.ingest.metadata.cropper:LabelledFaceCropper"
_WRITER = "oneshot_dist.commands.ingest.metadata.spills:SpillSharder"
_FILES = pa.schema({"path": pa.string(), "size": pa.int64(), "stamp": pa.string(), "ctime": pa.int64()})


def list_archive(source: Location) -> pa.Table:
    """Returns the `path`, `size`, `stamp` and `sidecars` of every photo below a folder, in order."""
    # The ctime is left out, so that a change of permissions does not stop an ingest from resuming.
    listed = sorted((valid_text(url), size, stamp, 0) for url, size, stamp, _ in scan_folder(source))
    files = pa.Table.from_pylist([dict(zip(_FILES.names, file, strict=True)) for file in listed], _FILES)
    paths = [path for path, *_ in listed]
    media = files.filter(pa.array([is_photo_name(path[len(source.url) :]) for path in paths], pa.bool_()))
    sidecars = describe_sidecars(media["path"], files.filter(is_sidecar(files["path"])))
    is_photo = [not is_video(path) and not is_tar(path) for path in media["path"].to_pylist()]
    if not any(is_photo):
        raise OneShotError(f"{source}: no photos found")
    return media.drop_columns("ctime").append_column("sidecars", sidecars).filter(is_photo)


def read_embedder(choice: str) -> bytes | None:
    """Returns the file that `--embedder` names. It is checked now, so a wrong one fails before any work."""
    from oneshot_dist.faces.onnx.embedder import OnnxEmbedder  # No other ingest needs ONNX Runtime.

    if choice == "none":
        return None
    embedder = read_model_file(choice, "--embedder")
    OnnxEmbedder(embedder, choice)
    return embedder


def shard_archive(
    photos: pa.Table, folder: IngestFolder, spec: IngestSpec, detector: bytes | None, embedder: bytes | None
) -> tuple[pa.Array, list[Shard]]:
    """Returns the people's names, in the order of their labels, and the shards."""
    root, tasks = folder.root, split_into_shards(photos)
    arguments = root, spec, detector, embedder
    records = folder.run_tasks("Reading names", _CROPPER, arguments, tasks, SPILLS, Cropped)
    spills = [record.faces for record in records if record.faces]
    columns = [name for name in FACES.names if name != "jpeg"]
    tables = map_threaded(lambda file: read_table(root, file, columns), spills, 4)
    if not any(table["name"].null_count < len(table) for table in tables):
        raise BadSourceError(
            f"{spec.source}: none of its {len(photos):,} photos has a named face region or a PersonInImage"
        )
    faces = pa.concat_tables(tables)
    names, labels = _people(faces["name"].to_pylist())

    is_left_out = np.zeros(len(faces), bool)
    if (is_embedded := faces["feature"].is_valid().to_numpy()).any():
        features = byte_rows(faces["feature"].drop_null()).view(np.float32)
        is_left_out[is_embedded] = disagreeing(features, labels[is_embedded])
    keys = pc.rank(faces["path"], tiebreaker="first").to_numpy().astype(np.int64) - 1

    bounds = np.cumsum([0, *map(len, tables)]).astype(np.int32)
    by_spill = {"keys": keys, "labels": labels, "is_left_out": is_left_out}
    tasks = pa.table({name: pa.ListArray.from_arrays(bounds, values) for name, values in by_spill.items()})
    return pa.array(names, pa.string()), folder.write_shards(_WRITER, (root, spills), tasks)


def _people(written: list[str | None]) -> tuple[list[str], np.ndarray]:
    """Returns the people's names and each face's label. A person gets their most common spelling."""
    counts = Counter(filter(None, written))
    by_key: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        by_key.setdefault(name_key(name), name)
    names = sorted(by_key.values())
    labels = {name_key(name): label for label, name in enumerate(names)}
    return names, np.array([labels[name_key(name)] if name else STRANGER for name in written], np.int32)
