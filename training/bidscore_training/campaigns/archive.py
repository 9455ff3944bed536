"""Each campaign's counts, seeds and fitted weights, kept beside the checkpoint so that it can be fitted again.

Files are named after their content and versions name the files, so a rollback also returns to the earlier data. A file
is a record in MessagePack, deflated, in which every array says its own type and shape.
"""

import hashlib
import zlib
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Raw, Struct

from bidscore.errors import StoreError
from bidscore.store import files
from bidscore.store.formats import Format
from bidscore.store.manifest import Campaign, Manifest
from bidscore.store.versions import Store
from bidscore_training.campaigns import archive_v1
from bidscore_training.campaigns.counts import Counts
from bidscore_training.campaigns.head import Head, Shared
from bidscore_training.seeds.records import Seeds, Traffic

T = TypeVar("T")


class _File(Struct):
    format_version: int
    record: Raw


class Archive:
    def __init__(self, store: Store) -> None:
        self._folder = store.examples

    def add_counts(self, counts: Counts) -> str:
        """Returns the file's name, as do the other methods that add."""
        return self._add(counts, Format.COUNTS)

    def add_fit(self, fit: Head | Shared) -> str:
        return self._add(fit, Format.FIT)

    def add_seeds(self, seeds: Seeds) -> str:
        return self._add(seeds, Format.SEEDS)

    def add_traffic(self, traffic: Traffic) -> str:
        return self._add(traffic, Format.TRAFFIC)

    def seeds(self, name: str, campaign: str) -> Seeds:
        return self._of_seeding(name, campaign, Seeds, Format.SEEDS)

    def traffic(self, name: str, campaign: str) -> Traffic:
        return self._of_seeding(name, campaign, Traffic, Format.TRAFFIC)

    def counts(self, name: str, campaign: str) -> Counts:
        path = self._folder / name
        content = self._read(name)
        if content is None:
            raise StoreError(f"the examples kept for {campaign} are missing or damaged ({path}): train it again")
        if content.startswith(b"{"):
            return archive_v1.decode_counts(content, str(path))
        return _decode(content, Counts, Format.COUNTS, str(path))

    def head(self, manifest: Manifest, campaign: Campaign) -> Head | None:
        """None when the file is missing or damaged, so that the campaign must be fitted again."""
        if campaign.fit is None:
            return archive_v1.read_head(self._folder / manifest.fit_file(campaign))
        return self._fit(campaign.fit, Head)

    def shared(self, name: str) -> Shared | None:
        return self._fit(name, Shared)

    def _of_seeding(self, name: str, campaign: str, shape: type[T], kind: Format) -> T:
        path = self._folder / name
        content = self._read(name)
        if content is None:
            raise StoreError(
                f"the seeds kept for {campaign} are missing or damaged ({path}): seed it again, with --force"
            )
        return _decode(content, shape, kind, str(path))

    def _fit(self, name: str, shape: type[T]) -> T | None:
        content = self._read(name)
        return None if content is None else _decode(content, shape, Format.FIT, str(self._folder / name))

    def _add(self, record: object, kind: Format) -> str:
        encoded = Raw(msgspec.msgpack.encode(record, enc_hook=_encode_array))
        content = zlib.compress(msgspec.msgpack.encode(_File(kind.number, encoded)), 1)
        name = _content_name(content)
        files.write_atomically(self._folder / name, content)
        return name

    def _read(self, name: str) -> bytes | None:
        path = self._folder / name
        content = path.read_bytes() if path.exists() else b""
        return content if _content_name(content) == name else None


def _decode(content: bytes, shape: type[T], kind: Format, what: str) -> T:
    file = msgspec.msgpack.decode(zlib.decompress(content), type=_File)
    kind.require_readable(file.format_version, what)
    return msgspec.msgpack.decode(file.record, type=shape, dec_hook=_decode_array)


def _encode_array(value: Any) -> Any:
    """An array of records is stored a column at a time, which deflates well."""
    if isinstance(value, np.generic):
        return value.item()
    if value.dtype.names:
        return {"columns": {name: value[name] for name in value.dtype.names}}
    return {"type": value.dtype.str, "shape": value.shape, "data": value.tobytes()}


def _decode_array(shape: type, stored: dict[str, Any]) -> Any:
    if "columns" not in stored:
        return np.frombuffer(stored["data"], stored["type"]).reshape(stored["shape"])
    columns = {name: _decode_array(shape, column) for name, column in stored["columns"].items()}
    records = np.empty(len(next(iter(columns.values()))), [(name, each.dtype) for name, each in columns.items()])
    for name, column in columns.items():
        records[name] = column
    return records


def _content_name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
