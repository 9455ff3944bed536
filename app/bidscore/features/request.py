"""The few fields of an OpenRTB request that are read. Every other field is skipped without being parsed.

Each type's `NUMBERS` are its fields' numbers in IAB's protobuf schema.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any, ClassVar, cast, get_args, get_origin

import msgspec
from msgspec import Raw, Struct

from bidscore.errors import MalformedError
from bidscore.features.documents import JSON_FAULTS, check_document, not_json

# Senders write an id as text or as a number.
Id = str | int | float


class Skipped(Struct, gc=False):
    """An object whose presence matters and whose content does not."""

    NUMBERS: ClassVar[dict[str, int]] = {}


class Format(Struct, gc=False):
    NUMBERS: ClassVar = {"w": 1, "h": 2}

    w: int | None = None
    h: int | None = None


class Video(Struct, gc=False):
    NUMBERS: ClassVar = {"w": 6, "h": 7, "pos": 17}

    w: int | None = None
    h: int | None = None
    pos: int | None = None


class Banner(Struct, gc=False):
    NUMBERS: ClassVar = {"w": 1, "h": 2, "pos": 4, "format": 15}

    w: int | None = None
    h: int | None = None
    pos: int | None = None
    format: list[Format] | None = None


class Imp(Struct, gc=False):
    NUMBERS: ClassVar = {"id": 1, "banner": 2, "video": 3, "tagid": 7, "bidfloor": 8, "native": 13, "audio": 15}

    id: Id | None = None
    tagid: Id | None = None
    bidfloor: float | None = None
    banner: Banner | None = None
    video: Video | None = None
    audio: Skipped | None = None
    native: Skipped | None = None


class Publisher(Struct, gc=False):
    NUMBERS: ClassVar = {"id": 1}

    id: Id | None = None


class Channel(Struct, gc=False):
    NUMBERS: ClassVar = {"name": 2}

    name: str | None = None


class Content(Struct, gc=False):
    NUMBERS: ClassVar = {"genre": 22, "channel": 31}

    channel: Channel | None = None
    genre: str | None = None


class Site(Struct, gc=False):
    NUMBERS: ClassVar = {"id": 1, "domain": 3, "page": 7, "publisher": 11, "content": 12}

    domain: str | None = None
    page: str | None = None
    id: Id | None = None
    publisher: Publisher | None = None
    content: Content | None = None


class Dooh(Struct, gc=False):
    NUMBERS: ClassVar = {"domain": 6}

    domain: str | None = None


class App(Struct, gc=False):
    NUMBERS: ClassVar = {"id": 1, "bundle": 8, "publisher": 11, "content": 12, "storeurl": 16}

    bundle: str | int | None = None
    storeurl: str | None = None
    id: Id | None = None
    publisher: Publisher | None = None
    content: Content | None = None


class Geo(Struct, gc=False):
    NUMBERS: ClassVar = {"country": 3, "region": 4, "utcoffset": 10}

    country: str | None = None
    region: Id | None = None
    utcoffset: float | None = None


class Device(Struct, gc=False):
    NUMBERS: ClassVar = {"geo": 4, "devicetype": 18}

    devicetype: float | None = None
    geo: Geo | None = None


class BidRequest(Struct, gc=False):
    NUMBERS: ClassVar = {"id": 1, "imp": 2, "site": 3, "app": 4, "device": 5, "tmax": 8, "dooh": 22}

    id: Id | None = None
    imp: list[Imp] | None = None
    tmax: float | None = None
    site: Site | None = None
    app: App | None = None
    dooh: Dooh | None = None
    device: Device | None = None
    openrtb: Skipped | None = None


_decode = msgspec.json.Decoder(BidRequest, strict=False).decode


def parse_request(body: bytes) -> BidRequest:
    check_document(body)
    try:
        try:
            request = _decode(body)
        except (msgspec.ValidationError, UnicodeDecodeError):
            request = _salvage(body, BidRequest)
    except msgspec.ValidationError:
        raise MalformedError("the bid request must be a JSON object") from None
    except JSON_FAULTS as fault:
        raise not_json(fault) from None
    if request.id is None or request.id == "" or not request.imp:
        raise MalformedError(what_is_missing(request))
    return request


def parse_logged(text: str) -> BidRequest:
    """The parts of a request that a log kept, which need not include the required ones."""
    return _salvage(text.encode(), BidRequest)


def what_is_missing(request: BidRequest) -> str:
    if request.openrtb is not None:
        return "openrtb: this is an OpenRTB 3.0 envelope, and an OpenRTB 2.x request is needed"
    if request.id is None or request.id == "":
        return "id: is required, as a string or a number"
    return "imp: is required, as a list of at least one object"


def _salvage(body: bytes | Raw, shape: type[Struct]) -> Any:
    """Decode field by field, so that an optional field that cannot be read counts as absent."""
    envelope, readers = _field_readers(shape)
    raw_fields = envelope.decode(body)
    values = {}
    for name, read in readers.items():
        if raw := getattr(raw_fields, name):
            with suppress(*JSON_FAULTS):
                values[name] = read(raw)
    return shape(**values)


def _salvage_list(body: Raw, shape: type[Struct]) -> list[Any]:
    return [_salvage(item, shape) for item in msgspec.json.decode(body, type=list[Raw])]


@cache
def _field_readers(shape: type[Struct]) -> tuple[Any, dict[str, Callable[[Raw], Any]]]:
    """A decoder that leaves each field of `shape` unparsed, and a reader for each of those fields."""
    fields = msgspec.structs.fields(shape)
    envelope = msgspec.defstruct("Envelope", [(field.name, Raw, Raw()) for field in fields])
    readers: dict[str, Callable[[Raw], Any]] = {}
    for field in fields:
        kind = get_args(field.type)[0]
        if isinstance(kind, msgspec.StructMeta):
            readers[field.name] = partial(_salvage, shape=cast(type[Struct], kind))
        elif get_origin(kind) is list:
            readers[field.name] = partial(_salvage_list, shape=get_args(kind)[0])
        else:
            readers[field.name] = msgspec.json.Decoder(field.type, strict=False).decode
    return msgspec.json.Decoder(envelope), readers
