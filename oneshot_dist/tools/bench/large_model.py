"""A large model, made without training."""

import numpy as np
import pyarrow as pa

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.classes import CHUNK_ROWS, Chunk, ClassArrays
from oneshot_dist.formats.model.version import PEOPLE, Model, write_people

_FOLDER = f"versions/{0:016x}"


def with_random_people(small: Model, root: Location, people: int) -> Model:
    """The small model's people, with a crowd of random ones after its first chunk."""
    manifest, chance, crowd = small.manifest, np.random.default_rng(0), max(0, people - small.classes)
    own, chunks = [each.read(small.root) for each in manifest.chunks], list[Chunk]()

    def append(arrays: ClassArrays) -> None:
        chunks.append(Chunk.write(root, _FOLDER, sum(each.rows for each in chunks), arrays))

    append(own[0])
    for start in range(0, crowd, CHUNK_ROWS):
        count, (_, kept, dims) = min(CHUNK_ROWS, crowd - start), own[0].tuple_vectors.shape
        rows = chance.standard_normal((count, dims), np.float32) / np.float32(dims**0.5)
        vectors, zeros = chance.integers(64, 192, (count, kept, dims), np.uint8), np.zeros(count, np.float32)
        baselines, counts = zeros + own[0].tuple_baselines.min() * 0.8, np.full(count, kept)
        append(
            ClassArrays(
                rows, rows.astype(np.float16), zeros, vectors, baselines, vectors.reshape(-1, dims), counts
            )
        )
    for arrays in own[1:]:
        append(arrays)
    known, names = small.people(), pa.array(np.arange(crowd)).cast(pa.string())
    others = dict(zip(PEOPLE.names, known.take(np.zeros(crowd, int)).columns, strict=True))
    others |= {
        "person_id": names,
        "name": names,
        "labels": pa.ListArray.from_arrays(np.arange(crowd + 1), names),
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
