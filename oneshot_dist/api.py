"""The Python API. It starts Ray only for a large first gallery, or for large results."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from oneshot_dist.commands.people import editing, removing, versions
from oneshot_dist.commands.people.add import adding, additions, from_archive
from oneshot_dist.commands.people.erase.erasing import Erasure
from oneshot_dist.commands.sync import job as syncing
from oneshot_dist.commands.sync.settings import SyncSettings
from oneshot_dist.errors import BadImageError, OneShotError
from oneshot_dist.files.photos import read_photo_file
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.recognize.extractor import FaceExtractor
from oneshot_dist.recognize.identifier import Face, Identifier
from oneshot_dist.recognize.onnx_export import export_embedder

__all__ = ["Face", "FaceModel", "OneShotError", "sync"]

PathLike = str | os.PathLike[str]


def sync(
    model: PathLike,
    source: PathLike,
    *,
    embedder: str | None = None,
    detector: str | None = None,
    face: str = "dominant",
    remove: bool = False,
    different_person: bool = False,
) -> dict[str, Any]:
    """Makes or updates a model as `people sync` does. The arguments mean what its options do."""
    settings = SyncSettings(embedder, detector, face, remove, different_person)
    return syncing.sync(Location.of(model), Location.of(source), settings)


class FaceModel:
    """A trained model, at a local path or an s3:// URL. It keeps its version until it makes a change."""

    def __init__(
        self, path: PathLike, version: int | None = None, detector: str | None = None, device: str = "auto"
    ) -> None:
        self._model, self._detector, self._device = Model.open(Location.of(path), version), detector, device
        self._loaded: tuple[FaceExtractor, Identifier] | None = None

    @property
    def version(self) -> int:
        return self._model.version

    def identify(self, image: PathLike | bytes | np.ndarray) -> list[Face]:
        """Names the faces in a file, in a file's bytes, or in an upright [height, width, 3] RGB array."""
        if not self._loaded:
            extractor = FaceExtractor.local(self._model, self._detector, self._device)
            self._loaded = extractor, Identifier(self._model, self._device)
        extractor, identifier = self._loaded
        if isinstance(image, np.ndarray):
            if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
                raise OneShotError(
                    f"an array must be uint8 [height, width, 3], not {image.dtype} {image.shape}"
                )
            image = np.ascontiguousarray(image)
        file = None if isinstance(image, bytes | np.ndarray) else Location.of(image)
        try:
            return identifier(extractor(read_photo_file(file.url, file.entry().size) if file else image))  # type: ignore[arg-type]
        except BadImageError as error:
            raise OneShotError(f"{file or 'the image'}: {error.detail}") from None

    def people(self, containing: str | None = None) -> list[dict[str, Any]]:
        return editing.list_people(self._model, containing)

    def photos(self, who: str) -> list[dict[str, Any]]:
        return removing.list_photos(self._model, who)

    def add(
        self,
        *photos: PathLike,
        name: str | None = None,
        person_id: str | None = None,
        new: bool = False,
        wikidata: str | None = None,
        source: str | None = None,
        face: str | int = "dominant",
        different_person: bool = False,
    ) -> dict[str, Any]:
        """Enrols one person as `people add` does. The arguments mean what its options do."""
        paths = [os.fspath(photo) for photo in photos]
        request = additions.one_person(paths, name, person_id, new, wikidata, source)
        return self._switch_version(
            adding.add(self._model.root, [request], self._detector, face, different_person)
        )

    def add_faces(
        self,
        results: PathLike,
        *face_ids: str,
        group: str | None = None,
        name: str | None = None,
        person_id: str | None = None,
        new: bool = False,
        wikidata: str | None = None,
        source: str | None = None,
        different_person: bool = False,
    ) -> dict[str, Any]:
        """Enrols one person from faces in the results, as `people add --results` does."""
        request = additions.person_request(name, person_id, new, wikidata, source)
        root, results_root = self._model.root, Location.of(results)
        return self._switch_version(
            from_archive.add_faces(root, results_root, request, list(face_ids), group, different_person)
        )

    def remove(self, who: str, photo_id: str | None = None) -> dict[str, Any]:
        return self._switch_version(removing.remove(self._model.root, who, photo_id))

    def alias(self, who: str, *names: str, remove: bool = False) -> dict[str, Any]:
        return self._switch_version(editing.alias(self._model.root, who, list(names), remove))

    def rename(self, who: str, name: str) -> dict[str, Any]:
        return self._switch_version(editing.rename(self._model.root, who, name))

    def merge(self, who: str, into: str) -> dict[str, Any]:
        return self._switch_version(editing.merge(self._model.root, who, into))

    def erase(self, who: str, shards: Iterable[str] = (), results: Iterable[str] = ()) -> dict[str, Any]:
        """Erases a person without asking for confirmation, and returns the receipt."""
        return self._switch_version(Erasure.plan(self._model.root, who, shards, results).carry_out())

    def versions(self) -> list[dict[str, Any]]:
        return versions.list_versions(self._model.root)

    def rollback(self, version: int | None = None) -> dict[str, Any]:
        return self._switch_version(versions.rollback(self._model.root, version))

    def export_embedder(self) -> bytes:
        """Returns the embedder as an ONNX file in InsightFace's convention."""
        return export_embedder(self._model)

    def _switch_version(self, summary: dict[str, Any]) -> dict[str, Any]:
        self._model, self._loaded = Model.open(self._model.root, summary["version"]), None
        return summary
