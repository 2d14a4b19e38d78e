"""Keeps a folder of XMP or WebVTT files in step with the results. It never changes an original."""

import os
import posixpath
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import batched

from oneshot_dist.commands.export import vtt
from oneshot_dist.commands.export.merging import merged
from oneshot_dist.commands.export.visits import Visit, erased_people, visits
from oneshot_dist.errors import OneShotError, OutageError, described
from oneshot_dist.files.metadata.embedded import embedded_xmp
from oneshot_dist.files.metadata.xmp import OUR_ID, Xmp
from oneshot_dist.files.photos import is_photo_name
from oneshot_dist.files.storage import CONCURRENT_REQUESTS, Location, map_threaded
from oneshot_dist.formats.results.changes import Erased
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.messages import notice

_FILES_A_BATCH = 10_000


class Sidecars:
    """Updates the sidecars below `out`, which mirrors the corpus's folders and may be the corpus itself."""

    def __init__(self, results: Results, out: Location, form: str) -> None:
        self._results, self._out, self._form = results, out, form
        self._is_one_file = form == "vtt" and out.name.lower().endswith(".vtt")
        if out.is_file() and not self._is_one_file:
            raise OneShotError(f"{out}: this is a file; --out takes a folder for {form} files")
        self._had_files = out.is_folder()
        self._stems = lru_cache(maxsize=4096)(_stems_in)
        self._sidecar_names = lru_cache(maxsize=4096)(self._sidecar_names_in)
        self._threads = 4 if out.is_local else CONCURRENT_REQUESTS  # Even on a disk, writes wait to sync.
        self._lock = threading.Lock()
        self.counts = {"written": 0, "unchanged": 0, "deleted": 0, "clashes": 0}
        self.faults: list[str] = []

    def update(self, since: int) -> None:
        """Updates the sidecars of the files that changed after run `since`, or of all files if it is 0."""
        if self._is_one_file:
            self._update_one_file(since)
            return

        def may_have_sidecar(path: str) -> bool:
            # Listing a folder costs less than asking about all its photos, but more than about a few.
            return self._had_files and (bool(since) or self._is_sidecar_listed(path))

        for bucket in visits(self._results, since, self._form == "vtt", may_have_sidecar):
            map_threaded(self._visit, bucket, self._threads)
        if self._had_files and (erased := erased_people(self._results, since)).person_ids:
            self._remove_everywhere(erased)

    def _update_one_file(self, since: int) -> None:
        buckets = visits(self._results, since, True, lambda _path: False)
        videos = [visit.faces for bucket in buckets for visit in bucket if visit.faces]
        if len(videos) > 1:
            raise OneShotError(f"{self._out}: {len(videos)} videos have names, so --out must be a folder")
        with self._reporting(self._out):
            existing = _read(self._out)
            self._store(self._out, existing, vtt.updated(existing, videos[0] if videos else []))

    def _visit(self, visit: Visit) -> None:
        original, mirror = Location(visit.path), self._mirror(visit.path)
        if mirror is None:
            self._fault(f"{original}: its sidecar would lie outside {self._out}")
        elif self._form == "vtt":
            self._update_vtt(visit, mirror.parent / f"{mirror.name}.vtt")
        else:
            with self._reporting(mirror.parent / f"{mirror.name}.xmp"):
                self._update_xmp(visit, mirror, original)

    def _update_vtt(self, visit: Visit, file: Location) -> None:
        with self._reporting(file):
            existing = _read(file) if self._had_files else None
            if visit.faces:
                self._store(file, existing, vtt.updated(existing, visit.faces))
            elif existing and vtt.is_ours(existing):
                self._store(file, existing, None)

    def _update_xmp(self, visit: Visit, mirror: Location, original: Location) -> None:
        file, shared = self._find_xmp(mirror, original) if self._had_files else (None, [])
        shared_documents = self._clear_shared(shared, visit)
        existing = _read(file) if file else None
        if not visit.faces and not _has_our_marks(existing):
            return
        if not file and mirror == original and not original.is_file():
            return  # The photo has moved or its disk is not mounted, so there is nothing to describe.
        beside = self._find_xmp(original, original)[0] if mirror != original and visit.faces else None
        file = file or mirror.parent / (beside.name if beside else f"{mirror.name}.xmp")

        def sources() -> list[Xmp] | None:
            documents = [_parsed(beside, beside.read())] if beside else []
            try:
                return [*documents, Xmp(embedded_xmp(original))]
            except OSError as error:
                # A new sidecar must not hide unread names, but an old one must still lose retracted names.
                if existing is None and not documents and not isinstance(error, FileNotFoundError):
                    raise
                return documents or None

        content, clashes = merged(_parsed(file, existing), visit.faces, sources, shared_documents)
        for clash in clashes:
            self._count("clashes")
            label = f"is labelled {clash.their_name!r}" if clash.their_name else "had its name taken off"
            notice(f"warning: {original}: the face tagged {clash.our_name!r} {label}, and stays so")
        self._store(file, existing, content)

    def _clear_shared(self, files: list[Location], visit: Visit) -> list[Xmp]:
        """Takes a photo's names out of the Adobe sidecars that it no longer uses, and returns those."""
        documents = []
        for file in files:
            existing = _read(file)
            try:
                document = Xmp(existing)
            except ValueError:
                continue  # It may be another file's, and this photo's sidecar does not depend on it.
            documents.append(document)
            if document.face_ids() & visit.face_ids:
                document.remove_ours(visit.faces)
                with self._reporting(file):
                    self._store(file, existing, None if document.is_only_ours() else document.to_bytes())
        return documents

    def _remove_everywhere(self, erased: Erased) -> None:
        """Takes erased people out of every sidecar below `out`, since one may have been moved or copied."""

        def report_folder(path: str, error: OSError) -> None:
            if is_photo_name(f"{path[len(self._out.url) :]}/"):
                notice(f"warning: {path} could not be searched for erased names: {error.strerror}")

        def clean(file: Location) -> None:
            with self._reporting(file):
                if existing := _read(file):
                    content = self._without(erased, existing)
                    if content != existing:
                        self._store(file, existing, content)

        urls = (file.url for file in self._out.files(report_folder))
        sidecars = (Location(url) for url in urls if url.lower().endswith(f".{self._form}"))
        for batch in batched(sidecars, _FILES_A_BATCH, strict=False):
            map_threaded(clean, batch, self._threads)

    def _without(self, erased: Erased, existing: bytes) -> bytes | None:
        if self._form == "vtt":
            return vtt.without_faces(existing, erased.face_ids) if vtt.is_ours(existing) else existing
        if not any(f"{OUR_ID}{person_id}".encode() in existing for person_id in erased.person_ids):
            return existing
        document = Xmp(existing)
        document.remove_people(erased.person_ids, erased.face_ids)
        return None if not document.names_anyone() and document.is_only_ours() else document.to_bytes()

    def _mirror(self, path: str) -> Location | None:
        """Returns where the original would lie below `out`, or None for an object's key that holds `..`."""
        corpus = self._results.manifest.corpus
        if corpus and Location(path).is_within(Location(corpus)):
            below = path.removeprefix(f"{corpus}/")
        else:
            below = path.split("://", 1)[-1]
        return None if ".." in below.split("/") else self._out / below.lstrip("/")

    def _find_xmp(self, media: Location, original: Location) -> tuple[Location | None, list[Location]]:
        """Returns the photo's sidecar, and any others with its stem.

        Its sidecar is `photo.jpg.xmp`, or else Adobe's `photo.xmp` if no other original has that stem.
        """
        stem, suffix = posixpath.splitext(media.name)
        candidates = (media.parent / f"{stem}.{extension}" for extension in ("xmp", "XMP") if suffix)
        adobe = [file for file in candidates if file.is_file()][:1]  # Some disks ignore letter case.
        if (file := media.parent / f"{media.name}.xmp").is_file():
            return file, adobe
        if adobe and self._stems(original.parent)[stem] <= original.is_file():
            return adobe[0], []
        return None, adobe

    def _is_sidecar_listed(self, path: str) -> bool:
        if (mirror := self._mirror(path)) is None:
            return False
        names, name = self._sidecar_names(mirror.parent), mirror.name.lower()
        return any(f"{start}.{self._form}" in names for start in (name, posixpath.splitext(name)[0]))

    def _sidecar_names_in(self, folder: Location) -> set[str]:
        with self._reporting(folder):
            names = (child.name.lower() for child in folder.children())
            return {name for name in names if name.endswith(f".{self._form}")}
        return set()

    def _store(self, file: Location, existing: bytes | None, content: bytes | None) -> None:
        """Gives the file that content, or deletes it if the content is None."""
        if content is None and existing is not None and file.is_local and os.path.islink(file.url):
            # Deleting the link would leave the names in its target.
            content = vtt.updated(None, []) if self._form == "vtt" else Xmp().to_bytes()
        if content == existing:
            self._count("unchanged")
        elif content is None:
            file.delete()
            self._count("deleted")
        else:
            file.write(content)
            self._count("written")

    @contextmanager
    def _reporting(self, file: Location) -> Iterator[None]:
        """Records a fault of one file, so that the export goes on with the others."""
        try:
            yield
        except OutageError:
            raise
        except ValueError as error:
            self._fault(f"{file}: {error}")
        except (OSError, OneShotError) as error:
            self._fault(described(error))

    def _fault(self, message: str) -> None:
        self.faults.append(message)
        notice(f"warning: {message}")

    def _count(self, outcome: str) -> None:
        with self._lock:
            self.counts[outcome] += 1


def _read(file: Location) -> bytes | None:
    with suppress(FileNotFoundError):
        return file.read()
    return None


def _parsed(file: Location, data: bytes | None) -> Xmp:
    try:
        return Xmp(data)
    except ValueError as error:
        raise OneShotError(f"{file}: {error}") from None


def _has_our_marks(data: bytes | None) -> bool:
    return data is not None and b"urn:oneshot-dist:" in data


def _stems_in(folder: Location) -> Counter[str]:
    parts = (posixpath.splitext(child.name) for child in folder.children())
    return Counter(stem for stem, suffix in parts if suffix.lower() != ".xmp")
