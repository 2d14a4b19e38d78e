"""Makes the first version of a synced model, by the same ingest and training that a user could run."""

from oneshot_dist.commands.people.add.cropping import Refusal
from oneshot_dist.commands.sync.settings import SyncSettings
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.hub import read_model_file
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.lease import claimed_in_turn
from oneshot_dist.formats.model.embedders import OnnxFile
from oneshot_dist.formats.model.synced_files import SYNC_FOLDER
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.records import sha256
from oneshot_dist.formats.shards.shard_set import Shards
from oneshot_dist.formats.tables import read_table
from oneshot_dist.spec.building import build_spec
from oneshot_dist.spec.ingest import IngestSpec
from oneshot_dist.spec.train import TrainSpec

_DEFAULT_EMBEDDER = "sface"


def create_model(root: Location, source: Location, settings: SyncSettings) -> dict[str, bytes | Refusal]:
    """Trains a model unless there is one, and returns the crops that were made for it, by path.

    The shards stay inside the model's folder, where an erase finds them wherever the model is moved.
    """
    from oneshot_dist.commands.ingest import job as ingest
    from oneshot_dist.commands.train import job as train

    embedder, shards = settings.embedder or _DEFAULT_EMBEDDER, root / f"{SYNC_FOLDER}/shards"
    cropping = {"detector": settings.detector, "face": settings.face, **_crop_size(embedder)}
    ingest_spec = build_spec(
        {"job": "ingest", "source": source.url, "out": shards.url} | cropping, (), "sync"
    )
    # On a GPU the training would start Ray, which takes longer than a small gallery does on a CPU.
    training = {"shards": shards.url, "out": root.url, "embedder": embedder, "device": "cpu"}
    train_spec = build_spec({"job": "train"} | training, (), "sync")
    assert isinstance(ingest_spec, IngestSpec) and isinstance(train_spec, TrainSpec)
    with claimed_in_turn(root / f"{SYNC_FOLDER}/creating", f"{root}: another sync is making this model"):
        if Model.latest(root):
            return {}
        shards.delete_folder()  # A sync that was killed may have left those of other photos.
        try:
            ingest.run(ingest_spec)
            train.run(train_spec)
        finally:
            if not Model.latest(root):  # With no model, no erase could reach these crops.
                shards.delete_folder()
        return _ingested_crops(Shards.open(shards))


def require_same_embedder(model: Model, embedder: str | None) -> None:
    """Accepts `--embedder` for an existing model only if it is the model's own, as when a script repeats."""
    if embedder in (None, model.manifest.spec.get("embedder")):
        return
    stored = model.manifest.embedder
    is_imported = isinstance(stored, OnnxFile)
    if not is_imported or stored.file.sha256 != sha256(read_model_file(str(embedder), "--embedder")):
        raise OneShotError(
            f"{model.root}: was made with another embedder than {embedder}. Leave out --embedder, or change "
            "it with `oneshot ingest` and `oneshot train`"
        )


def _crop_size(embedder: str) -> dict[str, int]:
    """Returns the setting of ingest that the embedder requires, if it takes crops of only one size."""
    from oneshot_dist.faces.onnx.embedder import OnnxEmbedder

    if embedder == "pixels":
        return {}
    size = OnnxEmbedder(read_model_file(embedder, "--embedder"), embedder).crop_size
    return {"size": size} if size else {}


def _ingested_crops(shards: Shards) -> dict[str, bytes | Refusal]:
    crops: dict[str, bytes | Refusal] = {}
    for shard in shards.manifest.shards:
        tar = shard.tar.read(shards.root)
        for row in read_table(shards.root, shard.index).to_pylist():
            if row["status"] == "ok":
                crops[row["path"]] = tar[row["offset"] : row["offset"] + row["size"]]
            else:
                crops[row["path"]] = Refusal(row["detail"], [])
    return crops
