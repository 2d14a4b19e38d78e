"""Finds out which photo each file of a source holds, decoding only files that have not been seen before."""

from dataclasses import replace
from functools import cached_property

from oneshot_dist.commands.people.add.cropping import Crops, Refusal, crop_faces
from oneshot_dist.commands.sync.settings import SyncSettings
from oneshot_dist.errors import BadImageError
from oneshot_dist.files.images import content_hash
from oneshot_dist.files.photos import read_photo_file
from oneshot_dist.files.storage import FileEntry, Location, map_threaded
from oneshot_dist.formats.model.photos import id_of_crop
from oneshot_dist.formats.model.synced_files import SyncedFile
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.records import fingerprint
from oneshot_dist.recognize.detector_choice import DetectorChoice

_FILES_AT_ONCE = 8


class SourceFiles:
    """Describes a source's files, and crops them when asked. `crops` are any that have been made already."""

    def __init__(self, model: Model, source: Location, settings: SyncSettings, crops: Crops) -> None:
        self._model, self._source, self._settings, self._crops = model, source, settings, dict(crops)
        self._cropping = fingerprint(settings.detector, settings.face, model.manifest.id)
        self.unreadable: list[str] = []

    def describe(self, photos: list[tuple[FileEntry, str]], record: list[SyncedFile]) -> list[SyncedFile]:
        """Returns a row for each labelled file. Its `person_id` is whose it was when it was last seen."""
        by_stamp = {(file.path, file.size, file.stamp): file for file in record if file.stamp}
        # A file of an erased person has no path, and comes last so that it overrides any other.
        by_content = {file.content: file for file in sorted(record, key=lambda file: not file.path)}

        def described(photo: tuple[FileEntry, str]) -> SyncedFile:
            (path, size, stamp), label = photo
            try:
                unchanged = by_stamp.get((path, size, stamp))
                file = unchanged or SyncedFile(content=content_hash(read_photo_file(path, size)))
                file = unchanged or by_content.get(file.content, file)
            except BadImageError as error:
                file = SyncedFile(problem=error.detail, tried_with=self._cropping)
                if error.status == "unreadable":
                    self.unreadable.append(path)
            return replace(file, source=self._source.url, path=path, label=label, size=size, stamp=stamp)

        files = map_threaded(described, photos, _FILES_AT_ONCE)
        erased = set(self._model.manifest.erased)
        unknown = (file for file in files if not file.photo_id and file.tried_with != self._cropping)
        self.crop([file for file in unknown if file.person_id not in erased])
        return files

    def crop(self, files: list[SyncedFile]) -> Crops:
        """Returns the crops of these files, and notes each photo's id or problem in its row."""
        if paths := [file.path for file in files if file.path not in self._crops]:
            advice = "Crop it, or use --face central"
            self._crops |= crop_faces(self._model, paths, self._detector, self._settings.face, advice)
        for file in files:
            if isinstance(crop := self._crops[file.path], Refusal):
                file.photo_id, file.problem, file.tried_with = None, crop.reason, self._cropping
            else:
                file.photo_id, file.problem, file.tried_with = id_of_crop(crop), None, None
        return {file.path: self._crops[file.path] for file in files}

    @cached_property
    def _detector(self) -> DetectorChoice:
        return DetectorChoice.choose(self._settings.detector, self._model)
