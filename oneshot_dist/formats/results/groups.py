"""The groups of unnamed faces that `discover` last found. No commit lists them."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from oneshot_dist.errors import OneShotError
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.tables import write_table

_FILE = "groups.parquet"
GROUPS = pa.schema({"group": pa.string(), "face_id": pa.string(), "is_duplicate": pa.bool_()})


def save_groups(results: Results, faces: pa.Table) -> None:
    """Stores a row for each face, with each group's most typical faces first."""
    write_table(results.root, _FILE, faces.select(GROUPS.names).cast(GROUPS))


def forget_groups(results: Results) -> None:
    """The groups say which strangers are one person, so they must go whenever vectors do."""
    (results.root / _FILE).delete()


def faces_of_group(results: Results, group: str) -> list[str]:
    """Returns the ids of a group's faces, most typical first, with near-duplicates left out."""
    try:
        faces = pq.read_table(pa.BufferReader((results.root / _FILE).read()))
    except FileNotFoundError:
        raise OneShotError(f"{results.root}: has no groups; run `oneshot discover` first") from None
    faces = faces.filter((pc.field("group") == group.strip()) & ~pc.field("is_duplicate"))
    if not len(faces):
        raise OneShotError(
            f"{results.root}: has no group {group!r}; `oneshot discover` lists the present ones"
        )
    return faces["face_id"].to_pylist()
