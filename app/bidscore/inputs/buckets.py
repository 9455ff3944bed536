"""Opens s3:// and gs:// paths. Arrow finds the credentials, in each store's usual places."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import pyarrow as pa
from pyarrow import fs

from bidscore.errors import BidscoreError
from bidscore.write_errors import is_out_of_room


@contextmanager
def in_bucket(uri: str, verb: str = "read") -> Iterator[tuple[Any, str]]:
    """Give Arrow's file system for a URI, and the path in it. A failure in the block says that it cannot be `verb`.

    An object store's own message can quote a key, so only its code, such as ACCESS_DENIED, is passed on.
    """
    scheme, _, path = uri.partition("://")
    try:
        yield _file_system(f"{scheme}://{path.partition('/')[0]}"), path
    except (OSError, pa.ArrowInvalid) as fault:
        if isinstance(fault, OSError) and is_out_of_room(fault):
            raise
        codes = [word for word in str(fault).split() if word.isupper() and "_" in word and word.isidentifier()]
        code = f" ({codes[0]})" if codes else ""
        raise BidscoreError(f"{uri} cannot be {verb}{code}: check the path, the credentials and the network") from None


@cache
def _file_system(bucket_uri: str) -> Any:
    return fs.FileSystem.from_uri(bucket_uri)[0]
