"""Deletes what a store no longer needs. It must work on a full disk, so it deletes before it writes anything."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from bidscore.store import files
from bidscore.store.versions import Store
from bidscore.write_errors import WriteError, is_out_of_room


def prune(store: Store, keep: int) -> list[str]:
    """Delete all but the last `keep` published versions, whatever only they used, and what killed commands left.

    Returns the deleted versions. Versions go before their parts, and the pointer is shortened last. After a kill it may
    therefore name versions that are gone, which a rollback and the next prune pass over.
    """
    store.manifest()  # before any lock, which would create a mistyped store
    stored_before = store.version_names()
    with ExitStack() as locks:
        _lock(locks, store, "writers", keep)
        _lock(locks, store, "pointer", keep)
        stored_before += store.version_names()
        for path in list(_unused_by_versions(store, keep)):
            files.discard(path)
        # A stream trains for days, and a trainer clears its own folder whenever it saves, so do not wait for one.
        with suppress(BlockingIOError), ExitStack() as trainer_lock:
            if _checkpoints(store).exists():
                _lock(trainer_lock, store, "embeddings", keep, wait=False)
            for path in _abandoned_checkpoints(store):
                files.discard(path)
        kept = _kept_versions(store, keep)
        if kept != store.history():
            store.point_at(kept)
    return sorted(set(stored_before) - set(kept))


def _lock(locks: ExitStack, store: Store, name: str, keep: int, *, wait: bool = True) -> None:
    """Take a lock. If there is no room for its file, as in a copied store, delete one thing at a time until there is.

    Nobody can be holding a lock that has no file.
    """
    unused = _unused_without_a_trainer(store, keep)
    while True:
        try:
            locks.enter_context(files.locked(store.root / "locks" / name, wait=wait))
        except WriteError as fault:
            if not (isinstance(fault.__cause__, OSError) and is_out_of_room(fault.__cause__)):
                raise
            path = next(unused, None)
            if path is None:
                raise
            files.discard(path)
        else:
            return


def _unused_without_a_trainer(store: Store, keep: int) -> Iterator[Path]:
    """What may be deleted to make room for a lock. Checkpoints are included only if their own lock has no file."""
    yield from list(_unused_by_versions(store, keep))
    if not (store.root / "locks" / "embeddings").exists():
        yield from _abandoned_checkpoints(store)


def _kept_versions(store: Store, keep: int) -> list[str]:
    """The latest published versions that are still stored, oldest first."""
    stored = store.version_names()
    newest_first = [version for version in dict.fromkeys(reversed(store.history())) if version in stored]
    return newest_first[:keep][::-1]


def _unused_by_versions(store: Store, keep: int) -> Iterator[Path]:
    """The versions, parts, examples and drafts that the kept versions can do without, in a safe order to delete."""
    store.manifest()  # without the current version, nothing would look used
    kept = _kept_versions(store, keep)
    manifests = [store.manifest(version) for version in kept]
    parts = {part.id for manifest in manifests for part in manifest.parts()}
    training_files = {name for manifest in manifests for name in manifest.training_files()}
    yield from store.root.glob(f"{files.STAGING_PREFIX}*")
    yield from (path for path in store.versions.glob("*") if path.name not in kept)
    yield from (path for path in store.parts.glob("*") if path.name not in parts)
    yield from (path for path in store.examples.glob("*") if path.name not in training_files)


def _checkpoints(store: Store) -> Path:
    return store.training / "embeddings"


def _abandoned_checkpoints(store: Store) -> list[Path]:
    """The folders of a killed trainer: half-written ones, and whole ones beside the one that the header names."""
    folders = [path for path in _checkpoints(store).glob("*") if path.is_dir()]
    header = _checkpoints(store) / "checkpoint.json"
    header_content = header.read_bytes() if header.exists() else b""
    unnamed = [folder for folder in folders if f'"{folder.name}"'.encode() not in header_content]
    if len(unnamed) < len(folders):
        return unnamed
    # The header is missing or damaged, so any whole folder may be the only copy.
    return [folder for folder in folders if folder.name.startswith(files.STAGING_PREFIX)]
