"""Files in object stores, and parts of large files. Arrow finds the credentials, in each store's usual places."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import pyarrow as pa
from fsspec.utils import glob_translate
from pyarrow import compute, fs

from bidscore.errors import BidscoreError
from bidscore.inputs.paths import File, Member, remote_uri

_CHUNK = 1 << 24


@cache
def _file_system(bucket_uri: str) -> Any:
    return fs.FileSystem.from_uri(bucket_uri)[0]


@contextmanager
def _in_store(uri: str) -> Iterator[tuple[Any, str]]:
    """The store and the path in it. A store's own message can quote a key, so only its code is passed on."""
    scheme, _, path = uri.partition("://")
    try:
        yield _file_system(f"{scheme}://{path.partition('/')[0]}"), path
    except (OSError, pa.ArrowInvalid) as fault:
        words = [word for word in str(fault).split() if word.isupper() and word.replace("_", "").isalpha()]
        code = next((f" ({word})" for word in words if "_" in word), "")
        raise BidscoreError(f"{uri} cannot be read{code}: check the path, the credentials and the network") from None


def remote_members(uri: str) -> list[Member]:
    """The objects that a name, a folder or a glob stands for."""
    with _in_store(uri) as (store, path):
        parts = path.split("/")
        root = "/".join(parts[: next((at for at, part in enumerate(parts) if set(part) & set("*?[")), None)])
        found = [store.get_file_info(root)]
        if found[0].type == fs.FileType.Directory:
            found = store.get_file_info(fs.FileSelector(root, recursive=True))
    pattern = "^" + glob_translate(path).removesuffix(r"\Z").removesuffix(r"\z") + "(/|$)"
    matches = compute.match_substring_regex(pa.array([each.path for each in found], pa.string()), pattern)
    return [
        Member(File(Path(name), name, each.size), Path(each.path).relative_to(root).parts)
        for each, is_match in sorted(zip(found, matches.to_pylist(), strict=True), key=lambda pair: pair[0].path)
        if each.is_file and is_match and (name := uri.removesuffix(path) + each.path)
    ]


def open_raw(file: File) -> Any:
    """The whole file as it is stored, for reading at any place."""
    if not remote_uri(file.path):
        return pa.OSFile(str(file.path))
    with _in_store(file.name) as (store, path):
        return store.open_input_file(path)


def chunks(raw: Any, start: int, end: int) -> Iterator[bytes]:
    return (raw.read_at(min(_CHUNK, end - at), at) for at in range(start, end, _CHUNK))


@contextmanager
def local_copy(file: File) -> Iterator[File]:
    """A whole file on this machine, since text is read more than once. A part gets the file's headings."""
    if not (file.part or remote_uri(file.path)):
        yield file
        return
    with NamedTemporaryFile(prefix="bidscore-") as copy:
        with open_raw(file) as raw:
            if file.part:
                copy.writelines(chunks(raw, 0, file.part.headings_end))
                copy.writelines(chunks(raw, file.part.start, file.part.end))
            else:
                shutil.copyfileobj(raw, copy, _CHUNK)
        copy.flush()
        yield replace(file, path=Path(copy.name), part=None)
