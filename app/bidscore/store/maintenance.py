"""Moves a store's pointer to another version, after checking that the version can serve."""

from collections.abc import Callable

from bidscore.errors import BidscoreError, NewerFormatError, StoreError
from bidscore.store.versions import Store

Check = Callable[[Store, str], object]  # It raises unless the named version of the store can serve.


def promote(store: Store, version: str, check: Check) -> None:
    """Make a stored version the current one. This also mends a damaged pointer."""
    store.manifest(version)  # Read before any lock is taken, since a lock would create a mistyped store.
    with store.lock("pointer"):
        check(store, version)
        history = _history_unless_damaged(store)
        if history[-1:] != [version]:
            store.point_at([*history, version])


def rollback(store: Store, version: str | None, check: Check) -> str:
    """Go back one publication, or to `version`, and return the version that now serves. Repeating it goes further."""
    if not store.history():
        raise BidscoreError(f"no model is published in {store.root}")
    with store.lock("pointer"):
        # A prune that was killed can leave deleted versions in the history.
        stored_versions = store.version_names()
        history = [earlier for earlier in store.history()[:-1] if earlier in stored_versions]
        if version in history:
            while history[-1] != version:
                history.pop()
        elif version is not None:
            history = [*store.history(), version]
        elif not history:
            raise BidscoreError("there is no earlier version to roll back to")
        check(store, history[-1])
        store.point_at(history)
    return history[-1]


def _history_unless_damaged(store: Store) -> list[str]:
    try:
        return store.history()
    except NewerFormatError:
        raise
    except StoreError:
        return []
