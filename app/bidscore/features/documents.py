"""The size and nesting limits on a JSON request, checked before it is parsed."""

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

import msgspec
import numpy as np

from bidscore.errors import MalformedError, TooLargeError

Document: TypeAlias = Mapping[str, Any] | str | bytes  # an object, or its JSON

REQUEST_BYTES = 256 * 1024
NESTING = 64
JSON_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_STEP = np.zeros(256, np.int8)
_DEPTH_STEP[list(b"[{")] = 1
_DEPTH_STEP[list(b"]}")] = -1


def _plain_value(value: Any) -> Any:
    """NumPy's numbers and arrays, as from a data frame, and other mappings become plain ones."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}")


_encode = msgspec.json.Encoder(enc_hook=_plain_value).encode


def as_body(document: Document) -> bytes:
    if isinstance(document, Mapping):
        try:
            return _encode(dict(document))
        except (TypeError, OverflowError) as fault:
            raise MalformedError(f"the request cannot be written as JSON: {fault}") from None
    return document.encode() if isinstance(document, str) else document


def check_document(body: bytes) -> None:
    if len(body) > REQUEST_BYTES:
        raise too_large(REQUEST_BYTES)
    # Few requests have enough brackets to be too deep, and counting them is far cheaper than pairing them.
    if body.count(b"{") + body.count(b"[") > NESTING and _depth(body) > NESTING:
        raise too_deep()


def too_large(limit: int) -> TooLargeError:
    return TooLargeError(f"body: must be at most {limit // 1024} KiB, after inflating")


def too_deep() -> MalformedError:
    return MalformedError(f"body: nesting must be at most {NESTING} levels deep")


def not_json(fault: Exception) -> MalformedError:
    """Only the position is taken from the parser's message, so that no part of the body is repeated."""
    if isinstance(fault, RecursionError):
        return too_deep()
    if isinstance(fault, UnicodeDecodeError):
        return MalformedError("body: must be UTF-8")
    position = re.search(r"\(byte (\d+)\)$", str(fault))
    return MalformedError("body: is not valid JSON " + (f"at byte {position[1]}" if position else "or is cut short"))


def _depth(body: bytes) -> int:
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(body.translate(None, _NOT_STRUCTURE), np.uint8)
    quoted = np.logical_xor.accumulate(marks == ord('"'))
    return int(_DEPTH_STEP[marks[~quoted]].cumsum(dtype=np.int32).max(initial=0))
