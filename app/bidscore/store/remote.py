"""A replica in an object store. It has a store's layout, and is only copied to and from: it is never served."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyarrow import fs

from bidscore.errors import BidscoreError, StoreError
from bidscore.inputs.buckets import in_bucket
from bidscore.store import files
from bidscore.store.manifest import Manifest, Part
from bidscore.store.versions import MANIFEST_FILES, POINTER_FILE, VERSION_NAME, Store

_BYTES_AT_ONCE = 1 << 24


class RemoteReplica:
    """The versions under an s3:// or gs:// URI. Objects have no locks, so one command at a time may write to it."""

    def __init__(self, uri: str) -> None:
        self._uri = uri.rstrip("/")

    def manifest(self, version: str | None = None) -> Manifest:
        """Read and check the manifest of a version, or of the current one."""
        if version is None:
            if not (history := self._history()):
                raise StoreError(f"no model is published in {self._uri}: copy one there with `bidscore models sync`")
            version = history[-1]
        if not (VERSION_NAME.fullmatch(version) and self._list(f"versions/{version}")):
            raise StoreError(f"there is no version {version} in {self._uri}")
        with _scratch_store() as scratch:
            (scratch.versions / version).mkdir(parents=True)
            for name in MANIFEST_FILES:
                self._download(f"versions/{version}/{name}", scratch.versions / version / name)
            return scratch.manifest(version)

    def copy_part(self, part: Part, folder: Path) -> None:
        """Download a part's files into a folder, and check them."""
        for name, checksum in part.files.items():
            key = f"parts/{part.id}/{name}"
            self._download(key, folder / name)
            if files.checksum(folder / name) != checksum:
                raise StoreError(f"{self._uri}/{key} is damaged: delete it, and sync to {self._uri} again")

    def publish(self, store: Store, manifest: Manifest) -> None:
        """Upload the files that are not there yet, then the manifest, and the pointer last."""
        history = self._history()
        for part in manifest.parts():
            stored_sizes = self._list(f"parts/{part.id}")
            for name in part.files:
                path = store.folder(part) / name
                if stored_sizes.get(name) != path.stat().st_size:
                    self._upload(path, f"parts/{part.id}/{name}")
        for name in MANIFEST_FILES:
            self._upload(store.versions / manifest.version / name, f"versions/{manifest.version}/{name}")
        if history[-1:] != [manifest.version]:
            self._point_at([*history, manifest.version])

    def prune(self, keep: int) -> list[str]:
        """Delete all but the last `keep` published versions and their parts, and return the deleted versions."""
        kept = list(dict.fromkeys(reversed(self._history())))[:keep][::-1]
        if not kept:
            raise BidscoreError(f"no model is published in {self._uri}")
        kept_parts = {part.id for version in kept for part in self.manifest(version).parts()}
        self._point_at(kept)
        removed = sorted(set(self._list("versions")) - set(kept))
        unused_parts = set(self._list("parts")) - kept_parts
        for folder, names in (("versions", removed), ("parts", unused_parts)):
            for name in names:
                with in_bucket(f"{self._uri}/{folder}/{name}", "deleted") as (file_system, path):
                    file_system.delete_dir(path)
        return removed

    def _history(self) -> list[str]:
        if POINTER_FILE not in self._list(""):
            return []
        with _scratch_store() as scratch:
            self._download(POINTER_FILE, scratch.root / POINTER_FILE)
            return scratch.history()

    def _point_at(self, history: list[str]) -> None:
        with _scratch_store() as scratch:
            scratch.point_at(history)
            self._upload(scratch.root / POINTER_FILE, POINTER_FILE)

    def _list(self, folder: str) -> dict[str, int | None]:
        """Give the size of each object in a folder by its name. A folder in it has no size."""
        with in_bucket(f"{self._uri}/{folder}".rstrip("/")) as (file_system, path):
            entries = file_system.get_file_info(fs.FileSelector(path, allow_not_found=True))
        return {entry.base_name: entry.size for entry in entries}

    def _download(self, key: str, destination: Path) -> None:
        with (
            destination.open("wb") as output,
            in_bucket(f"{self._uri}/{key}") as (file_system, path),
            file_system.open_input_stream(path, compression=None) as remote,
        ):
            shutil.copyfileobj(remote, output, _BYTES_AT_ONCE)

    def _upload(self, source: Path, key: str) -> None:
        with (
            source.open("rb") as local,
            in_bucket(f"{self._uri}/{key}", "written") as (file_system, path),
            file_system.open_output_stream(path, compression=None) as remote,
        ):
            shutil.copyfileobj(local, remote, _BYTES_AT_ONCE)


@contextmanager
def _scratch_store() -> Iterator[Store]:
    """An empty local store, so that a pointer or a manifest is read and written by the code that always does it."""
    with tempfile.TemporaryDirectory(prefix="bidscore-") as folder:
        yield Store(Path(folder))
