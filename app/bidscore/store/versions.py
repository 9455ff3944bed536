"""The store: immutable versions, the parts that they share, and the pointer to the one that serves."""

import hashlib
import re
import secrets
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from bidscore.errors import StoreError
from bidscore.store import files
from bidscore.store.formats import Format, decode_versioned
from bidscore.store.manifest import FileName, Manifest, Part

_VERSION_NAME = re.compile(r"\w[\w.-]*")
_HISTORY = 100


class Pointer(Struct):
    """The serving version is the last; a rollback returns to the one before it."""

    format_version: int = Format.POINTER.number
    history: list[FileName] = []


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.parts = root / "parts"
        self.versions = root / "versions"
        self.training = root / "training"
        self.examples = self.training / "examples"
        self._pointer = root / "current.json"

    def history(self) -> list[str]:
        try:
            content = self._pointer.read_bytes()
        except FileNotFoundError:
            return []
        return decode_versioned(content, Pointer, Format.POINTER, str(self._pointer)).history

    def current(self) -> str | None:
        history = self.history()
        return history[-1] if history else None

    def version_names(self) -> list[str]:
        return sorted(path.name for path in self.versions.glob("[!.]*") if path.is_dir())

    def manifest(self, version: str | None = None) -> Manifest:
        version = version or self.current()
        if version is None:
            raise StoreError(f"no model is published in {self.root}: run `bidscore train`, or pass --artifacts")
        folder = self.versions / version
        if not _VERSION_NAME.fullmatch(version) or not folder.is_dir():
            raise StoreError(f"there is no version {version} in {self.root}: see `bidscore models list`")
        try:
            content, expected = (folder / "manifest.json").read_bytes(), (folder / "manifest.sha256").read_bytes()
        except OSError as fault:
            raise StoreError(f"version {version} is incomplete: {fault.strerror}: {fault.filename}") from None
        manifest = decode_versioned(content, Manifest, Format.MANIFEST, f"the manifest of version {version}")
        if hashlib.sha256(content).hexdigest().encode() != expected.strip():
            raise StoreError(f"the manifest of version {version} is damaged: its checksum does not match")
        manifest.require_readable_parts()
        return manifest

    def current_or_empty(self) -> Manifest:
        version = self.current()
        return self.manifest(version) if version else Manifest()

    def folder(self, part: Part) -> Path:
        return self.parts / part.id

    def verify(self, part: Part) -> None:
        files.verify(self.folder(part), part.files)

    def is_whole(self, part: Part) -> bool:
        try:
            self.verify(part)
        except StoreError:
            return False
        return True

    def writing(self) -> AbstractContextManager[None]:
        """Held while adding parts. Writers run side by side; `prune` waits until there are none."""
        return self.lock("writers", shared=True)

    def lock(self, name: str, *, shared: bool = False) -> AbstractContextManager[None]:
        return files.locked(self.root / "locks" / name, shared=shared)

    def add_part(self, write: Callable[[Path], object], format_version: int = 1) -> Part:
        """Store the files that `write` puts in the folder that it is given, or reuse an equal part."""
        with files.staging(self.parts) as folder:
            write(folder)
            sums = files.checksums(folder)
            part = Part(hashlib.sha256(msgspec.json.encode(sums)).hexdigest()[:32], sums, format_version)
            with self.lock("parts"):
                if not self.is_whole(part):
                    if self.folder(part).exists():
                        files.discard(self.folder(part))
                    files.seal(folder, self.folder(part))
        return part

    def commit(self, change: Callable[[Manifest], Manifest], *, publish: bool = True) -> Manifest:
        """Apply `change` to whatever is current at this moment, so that two trainers lose nothing of each other's."""
        with self.lock("pointer"):
            now = time.time()
            stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(now))
            version = f"{stamp}-{int(now % 1 * 1000):03}{secrets.token_hex(2)}"
            manifest = msgspec.structs.replace(
                change(self.current_or_empty()), format_version=Format.MANIFEST.number, version=version, created_at=now
            )
            self.add_manifest(manifest)
            if publish:
                self.point_at([*self.history(), version])
        return manifest

    def add_manifest(self, manifest: Manifest) -> None:
        content = msgspec.json.format(msgspec.json.encode(manifest), indent=1)
        destination = self.versions / manifest.version
        with suppress(StoreError):
            if self.manifest(manifest.version) == manifest:
                return
        with files.staging(self.versions) as folder:
            (folder / "manifest.json").write_bytes(content)
            (folder / "manifest.sha256").write_text(hashlib.sha256(content).hexdigest() + "\n")
            if destination.exists():
                files.discard(destination)
            files.seal(folder, destination)

    def point_at(self, history: list[str]) -> None:
        """The caller holds the pointer's lock."""
        files.write_atomically(self._pointer, msgspec.json.encode(Pointer(history=history[-_HISTORY:])))
