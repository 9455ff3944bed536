"""From what was typed to files: folders, globs, pipes and object stores."""

import glob
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bidscore.console import note
from bidscore.errors import BidscoreError

STANDARD_INPUT = Path("/dev/stdin")  # which the command line also calls -
_NOT_DATA = (".", "_", "~$")  # hidden files, Spark's markers and Excel's locks
# These tables keep the files that they have replaced, and only their own logs say which.
_VERSIONED_TABLES = {
    "Delta": re.compile(r"(^|/)_delta_log/"),
    "Hudi": re.compile(r"(^|/)\.hoodie/"),
    "Iceberg": re.compile(r"(^|/)metadata/[^/]*\.metadata\.json$"),
}


class Part(NamedTuple):
    """A range of a file's bytes. `lines_before` counts the lines between the headings and `start`."""

    headings_end: int
    start: int
    end: int
    lines_before: int = 0


@dataclass(frozen=True)
class File:
    """`name` is what messages call it, which for an object is its URI."""

    path: Path
    name: str
    size: int = 0
    part: Part | None = None


class Member(NamedTuple):
    """A file, and the names that lead to it from the folder that was given."""

    file: File
    names: tuple[str, ...]


def remote_uri(path: Path) -> str | None:
    """The URI of a path in an object store. A Path keeps only one of its two slashes."""
    scheme, _, rest = str(path).partition(":/")
    if scheme not in ("s3", "s3a", "gs"):
        return None
    if re.match(r"[^/]*[:@]", rest):
        raise BidscoreError(f"a path in {scheme}:// must not hold credentials: put them in the environment")
    return f"{scheme.removesuffix('a')}://{rest}"


def find_files(given: Sequence[Path], scratch: Path) -> list[File]:
    """Each file once. A pipe is copied to `scratch`, since files are read more than once."""
    found: dict[Path, File] = {}
    for path in given:
        for file in _files(path, scratch):
            if found.setdefault(file.path, file) is not file:
                note(f"Skipped {file.name}: it was named twice.")
    return list(found.values())


def _files(path: Path, scratch: Path) -> list[File]:
    if uri := remote_uri(path):
        from bidscore_training.logs.storage import remote_members

        return _data_files(uri, remote_members(uri))
    if path == STANDARD_INPUT or path.is_fifo():
        return [_copy_of_pipe(path, scratch / f"pipe-{len(list(scratch.glob('pipe-*')))}")]
    if path.is_file():
        return [_local(path)]
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    members = [
        Member(_local(each), each.relative_to(match).parts or (each.name,))
        for match in matches
        for each in (sorted(match.rglob("*")) if match.is_dir() else [match])
        if each.is_file()
    ]
    if matches and not members:
        raise BidscoreError(f"{path} is empty")
    return _data_files(str(path), members)


def _data_files(given: str, members: Sequence[Member]) -> list[File]:
    if not members:
        raise BidscoreError(f"{given} cannot be read: No such file or directory")
    files = []
    for file, names in members:
        for table, marker in _VERSIONED_TABLES.items():
            if marker.search(file.name):
                raise BidscoreError(
                    f"{given} holds a table in {table} format, whose folder keeps rows that were removed: "
                    "export its current rows to Parquet"
                )
        if not any(name.startswith(_NOT_DATA) for name in names):
            if file.size:
                files.append(file)
            else:
                note(f"Skipped {file.name}: it is empty.")
    if not files:
        raise BidscoreError(f"{given} is empty")
    return list(dict.fromkeys(files))


def _local(path: Path) -> File:
    return File(path.resolve(), str(path), path.stat().st_size)


def _copy_of_pipe(path: Path, copy: Path) -> File:
    with copy.open("wb") as target:
        if path == STANDARD_INPUT:
            shutil.copyfileobj(sys.stdin.buffer, target)
            return File(copy, "standard input")
        with path.open("rb") as pipe:
            shutil.copyfileobj(pipe, target)
    return File(copy, str(path))
