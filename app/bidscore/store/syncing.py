"""Copies one version, without the training state, between a store and a replica in a folder or an object store.

The parts go first, then the manifest, and the pointer last, so a copy that is cut short changes nothing that serves.
"""

from functools import partial
from pathlib import Path
from typing import Protocol

from bidscore.errors import BidscoreError
from bidscore.inputs.paths import remote_uri
from bidscore.store.maintenance import Check, promote
from bidscore.store.manifest import Manifest, Part
from bidscore.store.versions import Store


class Origin(Protocol):
    """What a version is copied from: a Store or a RemoteReplica."""

    def manifest(self, version: str | None = None) -> Manifest:
        """Return a version's manifest, or the current version's."""

    def copy_part(self, part: Part, folder: Path) -> None:
        """Copy a part's files into a folder."""


def open_origin(path: Path) -> Origin:
    """Open a folder, or a path in an object store, to copy from."""
    if uri := remote_uri(path):
        from bidscore.store.remote import RemoteReplica

        return RemoteReplica(uri)
    return Store(path)


def sync(source: Path, destination: Path, version: str | None, check: Check) -> str:
    """Copy the named version, or the current one, publish it at the destination, and return its name."""
    if source.resolve() == destination.resolve():
        raise BidscoreError("the destination is the store itself")
    destination_uri = remote_uri(destination)
    if destination_uri is None:
        return _copy_to_folder(open_origin(source), Store(destination), version, check)
    if remote_uri(source):
        raise BidscoreError("a version is checked on a disk, so either the store or the destination must be a folder")
    return _copy_to_bucket(Store(source), destination_uri, version, check)


def _copy_to_folder(origin: Origin, replica: Store, version: str | None, check: Check) -> str:
    manifest = origin.manifest(version)
    with replica.writing():
        for part in manifest.parts():
            if not replica.is_whole(part):
                replica.add_part(partial(origin.copy_part, part))
        replica.add_manifest(manifest)
        promote(replica, manifest.version, check)
    return manifest.version


def _copy_to_bucket(store: Store, uri: str, version: str | None, check: Check) -> str:
    from bidscore.store.remote import RemoteReplica

    manifest = store.manifest(version)
    check(store, manifest.version)
    RemoteReplica(uri).publish(store, manifest)
    return manifest.version
