"""The embedding checkpoint: a folder of arrays, replaced as a whole by swapping the file that names it."""

import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from bidscore.arrays import map_array
from bidscore.errors import StoreError
from bidscore.features.hashing import fingerprints
from bidscore.store import files
from bidscore.store.formats import Format, decode_versioned
from bidscore.store.manifest import Hashing, Part
from bidscore.store.versions import Store
from bidscore_training.embeddings.kernel import aligned_zeros
from bidscore_training.embeddings.ledger import Entry
from bidscore_training.embeddings.state import Snapshot, State

_ROWS_AT_ONCE = 65_536


class Header(Struct):
    format_version: int
    hashing: Hashing
    dimension: int
    moment: int
    part: Part


class Checkpoint:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._root = store.training / "embeddings"
        self._header = self._root / "checkpoint.json"

    def training(self) -> AbstractContextManager[None]:
        """Held from loading to saving, so that a second trainer waits and then carries on from the first."""
        return self._store.lock("embeddings")

    def exists(self) -> bool:
        return self._header.exists()

    def header(self) -> Header:
        if not self.exists():
            raise StoreError(f"there are no embeddings in {self._store.root}: run `bidscore train embeddings` first")
        return decode_versioned(self._header.read_bytes(), Header, Format.CHECKPOINT, str(self._header))

    def snapshot(self) -> tuple[Snapshot, list[str]]:
        """The mapped tables, and the names that were kept."""
        with self._open() as (header, folder):
            tables = [map_array(folder / f"{name}.npy") for name in ("rows", "importance", "grams", "learnt")]
            return Snapshot(header.hashing, *tables), _read_names(folder)

    def traffic(self) -> dict[str, float]:
        """The names that were kept, most visited first, with their shares of recent visits."""
        with self._open("names.json", "learnt.npy", "counts.npy") as (header, folder):
            names, learnt, counts = _read_names(folder), np.load(folder / "learnt.npy"), np.load(folder / "counts.npy")
        shares = counts[learnt.searchsorted(fingerprints(names, header.hashing.seed))] / counts.sum()
        return dict(zip(names, shares.tolist(), strict=True))

    def ledger(self) -> list[Entry]:
        with self._open("ledger.json") as (_, folder):
            return _read_ledger(folder)

    def load(self) -> State:
        with self._open() as (header, folder):
            outputs = aligned_zeros(header.hashing.buckets, header.dimension)
            used = np.load(folder / "output_buckets.npy")
            with (folder / "outputs.bin").open("rb") as file:
                for start in range(0, len(used), _ROWS_AT_ONCE):
                    some = used[start : start + _ROWS_AT_ONCE]
                    outputs[some] = np.fromfile(file, "<f4", len(some) * header.dimension).reshape(len(some), -1)
            rows, importance, grams, learnt, counts = (
                np.load(folder / f"{name}.npy") for name in ("rows", "importance", "grams", "learnt", "counts")
            )
            aligned = aligned_zeros(*rows.shape)
            aligned[:] = rows
            kept = _read_names(folder), header.moment, _read_ledger(folder)
            return State(header.hashing, aligned, importance, grams, learnt, outputs, counts, *kept)

    def save(self, state: State) -> None:
        """The caller holds `training()`."""
        with suppress(StoreError):
            self._discard_all_but(self.header().part)  # what a kill left behind may be what fills the disk
        with files.staging(self._root) as folder:
            for name in ("rows", "importance", "grams", "learnt", "counts"):
                np.save(folder / f"{name}.npy", getattr(state, name))
            # Most of the output matrix is still zero, and is not written.
            used = np.flatnonzero(np.einsum("nd,nd->n", state.outputs, state.outputs))
            np.save(folder / "output_buckets.npy", used)
            with (folder / "outputs.bin").open("wb") as file:
                for start in range(0, len(used), _ROWS_AT_ONCE):
                    file.write(state.outputs[used[start : start + _ROWS_AT_ONCE]].data)
            (folder / "names.json").write_bytes(msgspec.json.encode(state.names))
            (folder / "ledger.json").write_bytes(msgspec.json.encode(state.ledger))
            part = Part(secrets.token_hex(8), files.checksums(folder))
            files.seal(folder, self._root / part.id)
        header = Header(Format.CHECKPOINT.number, state.hashing, state.rows.shape[1], state.moment, part)
        with self._store.lock("checkpoint"):
            files.write_atomically(self._header, msgspec.json.encode(header))
            self._discard_all_but(part)

    def _discard_all_but(self, part: Part) -> None:
        for earlier in list(self._root.iterdir()):
            if earlier.is_dir() and earlier.name != part.id:
                files.discard(earlier)

    @contextmanager
    def _open(self, *only: str) -> Iterator[tuple[Header, Path]]:
        self.header()  # before the lock, which would create a mistyped store
        with self._store.lock("checkpoint", shared=True):
            header = self.header()
            files.verify(
                self._root / header.part.id, {name: header.part.files[name] for name in only or header.part.files}
            )
            yield header, self._root / header.part.id


def _read_ledger(folder: Path) -> list[Entry]:
    return msgspec.json.decode((folder / "ledger.json").read_bytes(), type=list[Entry])


def _read_names(folder: Path) -> list[str]:
    return msgspec.json.decode((folder / "names.json").read_bytes(), type=list[str])
