"""Gzipped request bodies, inflated in slices and within a limit."""

import zlib

from bidscore.errors import MalformedError
from bidscore.features.documents import too_large
from bidscore.slicing import Sliced

# The bytes decide, since senders set Content-Encoding on plain bodies and leave it off compressed ones.
GZIP = b"\x1f\x8b"
_BYTES_PER_SLICE = 64 * 1024
_MAX_MEMBERS = 64


def inflate(body: bytes, limit: int) -> Sliced[bytes]:
    if not body.startswith(GZIP):
        return body
    pieces = []
    size = 0
    members = 1
    inflater = zlib.decompressobj(wbits=31)
    try:
        for start in range(0, len(body), _BYTES_PER_SLICE):
            pending = body[start : start + _BYTES_PER_SLICE]
            while pending:
                if inflater.eof:
                    inflater = zlib.decompressobj(wbits=31)
                    members += 1
                pieces.append(inflater.decompress(pending, _BYTES_PER_SLICE))
                size += len(pieces[-1])
                if size > limit or members > _MAX_MEMBERS:
                    raise too_large(limit)
                pending = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                yield
    except zlib.error:
        raise MalformedError("body: starts as gzip and does not inflate") from None
    if not inflater.eof:
        raise MalformedError("body: the gzip stream is cut short")
    return b"".join(pieces)
