"""Moving the pointer, and copying a version to a replica."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bidscore.errors import BidscoreError, NewerFormatError, StoreError
from bidscore.store.manifest import Part
from bidscore.store.versions import Store

Check = Callable[[Store, str], object]  # raises unless the version can serve


def promote(store: Store, version: str, check: Check) -> None:
    store.manifest(version)
    with store.lock("pointer"):
        check(store, version)
        history = _history_if_whole(store)
        if history[-1:] != [version]:
            store.point_at([*history, version])


def rollback(store: Store, version: str | None, check: Check) -> str:
    """Go back one publication, or to `version`. Repeating it goes further back."""
    if not store.history():
        raise BidscoreError(f"no model is published in {store.root}")
    with store.lock("pointer"):
        stored = store.version_names()  # a prune that was killed leaves deleted versions in the history
        history = [earlier for earlier in store.history()[:-1] if earlier in stored]
        if version is None and not history:
            raise BidscoreError("there is no earlier version to roll back to")
        if version is not None:
            while version in history and history[-1] != version:
                history.pop()
            history = history if version in history else [*store.history(), version]
        check(store, history[-1])
        store.point_at(history)
    return history[-1]


def sync(store: Store, replica: Store, version: str | None, check: Check) -> str:
    """Parts first, then the manifest, and the pointer only when the copy has passed `check`."""
    manifest = store.manifest(version)
    if replica.root.resolve() == store.root.resolve():
        raise BidscoreError("the destination is the store itself")
    with replica.writing():
        for part in manifest.parts():
            if not replica.is_whole(part):
                store.verify(part)
                replica.add_part(partial(_copy, store, part))
        replica.add_manifest(manifest)
        promote(replica, manifest.version, check)
    return manifest.version


def _copy(store: Store, part: Part, folder: Path) -> None:
    for name in part.files:
        shutil.copyfile(store.folder(part) / name, folder / name)


def _history_if_whole(store: Store) -> list[str]:
    """Promoting a version is how a damaged pointer is mended."""
    try:
        return store.history()
    except NewerFormatError:
        raise
    except StoreError:
        return []
