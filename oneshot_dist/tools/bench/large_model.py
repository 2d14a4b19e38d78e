"""Makes a model of any number of people without training, for the benchmarks."""

import numpy as np
import pyarrow as pa

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.classes import CHUNK_ROWS, Chunk, ClassArrays
from oneshot_dist.formats.model.version import PEOPLE, Model, write_people

_FOLDER = f"versions/{0:016x}"


def with_random_people(small: Model, root: Location, people: int) -> Model:
    """Writes a copy of the small model, filled up to `people` with random ones after its first chunk."""
    manifest, rng, extra = small.manifest, np.random.default_rng(0), max(0, people - small.classes)
    originals, chunks = [chunk.read(small.root) for chunk in manifest.chunks], list[Chunk]()

    def append(arrays: ClassArrays) -> None:
        chunks.append(Chunk.write(root, _FOLDER, sum(chunk.rows for chunk in chunks), arrays))

    append(originals[0])
    for start in range(0, extra, CHUNK_ROWS):
        count, (_, kept, dims) = min(CHUNK_ROWS, extra - start), originals[0].tuple_vectors.shape
        rows = rng.standard_normal((count, dims), np.float32) / np.float32(dims**0.5)
        vectors, zeros = rng.integers(64, 192, (count, kept, dims), np.uint8), np.zeros(count, np.float32)
        baselines, counts = zeros + originals[0].tuple_baselines.min() * 0.8, np.full(count, kept)
        centres, photos = rows.astype(np.float16), vectors.reshape(-1, dims)
        append(ClassArrays(rows, centres, zeros, vectors, baselines, photos, counts))
    for arrays in originals[1:]:
        append(arrays)
    known, names = small.people(), pa.array(np.arange(extra)).cast(pa.string())
    others = dict(zip(PEOPLE.names, known.take(np.zeros(extra, int)).columns, strict=True))
    others |= {
        "person_id": names,
        "name": names,
        "labels": pa.ListArray.from_arrays(np.arange(extra + 1), names),
    }
    table = pa.concat_tables([known[: chunks[0].rows], pa.table(others, PEOPLE), known[chunks[0].rows :]])
    for file in filter(None, (manifest.embedder.file, manifest.detector)):
        (root / file.path).write(file.read(small.root))
    scoring = manifest.scoring.model_copy(update={"cohort_classes": len(table)})
    changes = {
        "chunks": chunks,
        "people": write_people(root, _FOLDER, table),
        "references": [],
        "scoring": scoring,
    }
    return Model.commit(root, lambda _: manifest.model_copy(update=changes))
