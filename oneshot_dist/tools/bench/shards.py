"""Makes shards of drawn faces for any number of people, in seconds."""

from itertools import count

import numpy as np
import pyarrow as pa

from oneshot_dist.files.images import encode_crop
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.shards.shard_set import MANIFEST, PEOPLE, Shard, Shards, ShardsManifest, ShardWriter
from oneshot_dist.formats.tables import read_table, write_table
from oneshot_dist.tools.demo.faces import draw_face

SHARD_IMAGES = 4096
_FACES = 512
_TARS = 8


def draw_shards(root: Location, people: int, images: int, size: int) -> Shards:
    """Writes shards whose many indexes share a few tars.

    Each index has different labels, and reading them is as much work as reading separate tars.
    """
    faces, keys = [encode_crop(draw_face(person, 0, size)) for person in range(_FACES)], count()
    labels = np.arange(-(-max(images, people) // SHARD_IMAGES) * SHARD_IMAGES, dtype=np.int32) % people
    shards: list[Shard] = []
    shuffled = np.random.default_rng(0).permutation(labels)
    for number, shard_labels in enumerate(shuffled.reshape(-1, SHARD_IMAGES)):
        if number < _TARS:
            writer = ShardWriter()
            for label in shard_labels.tolist():
                writer.add(next(keys), label, "", faces[label % _FACES])
            shards.append(writer.finish(root, f"{number:06d}"))
        else:
            like = shards[number % _TARS]
            index = read_table(root, like.index).set_column(1, "label", pa.array(shard_labels))
            shards.append(
                like.model_copy(update={"index": write_table(root, f"index/{number:06d}.parquet", index)})
            )
    columns = [
        pa.array(np.arange(people)).cast(pa.string()),
        np.bincount(labels),
        np.zeros(people),
        np.full(people, -1),
    ]
    manifest = ShardsManifest(
        fingerprint="drawn",
        crop_size=size,
        detector=None,
        people=write_table(root, "people.parquet", pa.table(columns, schema=PEOPLE)),
        shards=shards,
        images=len(labels),
        skipped=0,
    )
    (root / MANIFEST).write(manifest.to_bytes())
    return Shards(root, manifest)
