"""Declares the few fields of an OpenRTB bid request that are read, and parses them from JSON.

Every other field is skipped without being parsed. Each attribute carries its number in IAB's protobuf schema, so one
line here adds it to JSON, protobuf and gRPC alike.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import msgspec
from msgspec import Raw, Struct

from bidscore.errors import MalformedError
from bidscore.features.documents import JSON_FAULTS, check_document, not_json

# Senders write an id as text or as a number.
Id = str | int | float


@dataclass(frozen=True)
class Protobuf:
    """A field's number in IAB's protobuf schema, and its scalar type there if the Python type implies another."""

    number: int
    scalar: str | None = None


class Skipped(Struct, gc=False):
    """An object whose presence matters and whose content does not."""


class Format(Struct, gc=False):
    """One of the sizes that a banner slot takes."""

    w: Annotated[int | None, Protobuf(1)] = None
    h: Annotated[int | None, Protobuf(2)] = None


class Video(Struct, gc=False):
    """A video slot's size and position."""

    w: Annotated[int | None, Protobuf(6)] = None
    h: Annotated[int | None, Protobuf(7)] = None
    pos: Annotated[int | None, Protobuf(17)] = None


class Banner(Struct, gc=False):
    """A banner slot's size and position."""

    w: Annotated[int | None, Protobuf(1)] = None
    h: Annotated[int | None, Protobuf(2)] = None
    pos: Annotated[int | None, Protobuf(4)] = None
    format: Annotated[list[Format] | None, Protobuf(15)] = None


class Imp(Struct, gc=False):
    """One ad slot that is for sale."""

    id: Annotated[Id | None, Protobuf(1)] = None
    tagid: Annotated[Id | None, Protobuf(7)] = None
    bidfloor: Annotated[float | None, Protobuf(8)] = None
    banner: Annotated[Banner | None, Protobuf(2)] = None
    video: Annotated[Video | None, Protobuf(3)] = None
    audio: Annotated[Skipped | None, Protobuf(15)] = None
    native: Annotated[Skipped | None, Protobuf(13)] = None


class Publisher(Struct, gc=False):
    """The seller of a site or an app."""

    id: Annotated[Id | None, Protobuf(1)] = None


class Channel(Struct, gc=False):
    """The channel that shows the content, as on connected TV."""

    name: Annotated[str | None, Protobuf(2)] = None


class Content(Struct, gc=False):
    """What is being shown around the ad."""

    channel: Annotated[Channel | None, Protobuf(31)] = None
    genre: Annotated[str | None, Protobuf(22)] = None


class Site(Struct, gc=False):
    """The website that has the slots."""

    domain: Annotated[str | None, Protobuf(3)] = None
    page: Annotated[str | None, Protobuf(7)] = None
    id: Annotated[Id | None, Protobuf(1)] = None
    publisher: Annotated[Publisher | None, Protobuf(11)] = None
    content: Annotated[Content | None, Protobuf(12)] = None


class Dooh(Struct, gc=False):
    """A digital out-of-home screen."""

    domain: Annotated[str | None, Protobuf(6)] = None


class App(Struct, gc=False):
    """The app that has the slots."""

    bundle: Annotated[str | int | None, Protobuf(8)] = None
    storeurl: Annotated[str | None, Protobuf(16)] = None
    id: Annotated[Id | None, Protobuf(1)] = None
    publisher: Annotated[Publisher | None, Protobuf(11)] = None
    content: Annotated[Content | None, Protobuf(12)] = None


class Geo(Struct, gc=False):
    """Roughly where the device is."""

    country: Annotated[str | None, Protobuf(3)] = None
    region: Annotated[Id | None, Protobuf(4)] = None
    utcoffset: Annotated[float | None, Protobuf(10, "int32")] = None


class Device(Struct, gc=False):
    """The kind of device. Nothing that identifies it is read."""

    devicetype: Annotated[float | None, Protobuf(18, "int32")] = None
    geo: Annotated[Geo | None, Protobuf(4)] = None


class BidRequest(Struct, gc=False):
    """An OpenRTB 2.x bid request. One that has been parsed has an `id` and at least one `imp`."""

    id: Annotated[Id | None, Protobuf(1)] = None
    imp: Annotated[list[Imp] | None, Protobuf(2)] = None
    tmax: Annotated[float | None, Protobuf(8, "int32")] = None
    site: Annotated[Site | None, Protobuf(3)] = None
    app: Annotated[App | None, Protobuf(4)] = None
    dooh: Annotated[Dooh | None, Protobuf(22)] = None
    device: Annotated[Device | None, Protobuf(5)] = None
    openrtb: Skipped | None = None  # the envelope of OpenRTB 3.0, which is read only to say why it is refused


class Attribute(NamedTuple):
    """The declaration of one attribute of a request type, taken apart."""

    name: str
    annotation: Any  # the whole union, such as `list[Imp] | None`
    item_type: Any  # the union's first type or, if that is a list, the type of its items
    is_list: bool
    protobuf: Protobuf | None

    @property
    def is_object(self) -> bool:
        """Whether it holds request types, and not numbers or text."""
        return isinstance(self.item_type, msgspec.StructMeta)


def attributes_of(request_type: type[Struct]) -> list[Attribute]:
    """List the attributes that a request type declares."""
    attributes = []
    for field in msgspec.structs.fields(request_type):
        annotation, protobuf = get_args(field.type) if get_origin(field.type) is Annotated else (field.type, None)
        first_type = get_args(annotation)[0]
        is_list = get_origin(first_type) is list
        item_type = get_args(first_type)[0] if is_list else first_type
        attributes.append(Attribute(field.name, annotation, item_type, is_list, protobuf))
    return attributes


_decode = msgspec.json.Decoder(BidRequest, strict=False).decode


def parse_request(body: bytes) -> BidRequest:
    """Parse a bid request in JSON. An optional field that cannot be read counts as absent.

    Raises if the body is too large, is not a JSON object, or lacks `id` or `imp`.
    """
    check_document(body)
    try:
        try:
            request = _decode(body)
        except (msgspec.ValidationError, UnicodeDecodeError):
            request = _decode_leniently(body, BidRequest)
    except msgspec.ValidationError:
        raise MalformedError("the bid request must be a JSON object") from None
    except JSON_FAULTS as fault:
        raise not_json(fault) from None
    if request.id is None or request.id == "" or not request.imp:
        raise missing_field_error(request)
    return request


def parse_logged(text: str) -> BidRequest:
    """Parse the parts of a request that a log kept, which need not include `id` and `imp`."""
    return _decode_leniently(text.encode(), BidRequest)


def missing_field_error(request: BidRequest) -> MalformedError:
    """Build the error for a request that lacks `id` or `imp`."""
    if request.openrtb is not None:
        return MalformedError("openrtb: this is an OpenRTB 3.0 envelope, and an OpenRTB 2.x request is needed")
    if request.id is None or request.id == "":
        return MalformedError("id: is required, as a string or a number")
    return MalformedError("imp: is required, as a list of at least one object")


def _decode_leniently(body: bytes | Raw, request_type: type[Struct]) -> Any:
    """Decode field by field, leaving out those that cannot be read. It is slow, so bids try `_decode` first."""
    splitter, readers = _field_readers(request_type)
    raw_fields = splitter.decode(body)
    values = {}
    for name, read in readers.items():
        if raw := getattr(raw_fields, name):
            with suppress(*JSON_FAULTS):
                values[name] = read(raw)
    return request_type(**values)


def _decode_list_leniently(body: Raw, request_type: type[Struct]) -> list[Any]:
    return [_decode_leniently(item, request_type) for item in msgspec.json.decode(body, type=list[Raw])]


@cache
def _field_readers(request_type: type[Struct]) -> tuple[Any, dict[str, Callable[[Raw], Any]]]:
    """Build a decoder that splits an object into its unparsed fields, and a function that reads each of them."""
    readers: dict[str, Callable[[Raw], Any]] = {}
    for attribute in attributes_of(request_type):
        if attribute.is_object:
            decode = _decode_list_leniently if attribute.is_list else _decode_leniently
            readers[attribute.name] = partial(decode, request_type=attribute.item_type)
        else:
            readers[attribute.name] = msgspec.json.Decoder(attribute.annotation, strict=False).decode
    raw_fields = msgspec.defstruct("RawFields", [(name, Raw, Raw()) for name in readers])
    return msgspec.json.Decoder(raw_fields), readers
