"""OpenRTB as protobuf. The schema is made from the request types, so it has only the fields that are read.

It lives in a pool of its own, so that a program can also load IAB's whole schema, which has the same names.
"""

from collections.abc import Callable
from typing import Any, get_args, get_origin

import msgspec
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError

from bidscore.errors import MalformedError
from bidscore.features.documents import REQUEST_BYTES, too_large
from bidscore.features.request import BidRequest, what_is_missing

PACKAGE = "com.iabtechlab.openrtb.v2"
FILE = "bidscore/openrtb.proto"
POOL = descriptor_pool.DescriptorPool()

_FRACTIONS = {"bidfloor"}  # every other number is whole in protobuf
# Only an ARTF call reads these: see artf/mutations.py.
_REGS_NUMBER = 14
_REGS = {"coppa": 1, "gdpr": 4}
_REGS_EXT_NUMBER = 99


def add_field(message: DescriptorProto, name: str, number: int, kind: str, *, repeated: bool = False) -> None:
    """`kind` is a scalar such as int32, or the name of a message or an enumeration."""
    label = FieldDescriptorProto.LABEL_REPEATED if repeated else FieldDescriptorProto.LABEL_OPTIONAL
    field = message.field.add(name=name, number=number, label=label)
    if kind in ("string", "int32", "double", "bool"):
        field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
    else:
        field.type_name = kind


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(name))


def _fields(shape: Any) -> list[tuple[str, Any, bool]]:
    """The name, the type and whether it is a list, of each field that has a number."""
    fields = []
    for field in msgspec.structs.fields(shape):
        if field.name in shape.NUMBERS:
            kind = get_args(field.type)[0]
            is_list = get_origin(kind) is list
            fields.append((field.name, get_args(kind)[0] if is_list else kind, is_list))
    return fields


def _describe(file: FileDescriptorProto, shape: Any) -> DescriptorProto:
    message = file.message_type.add(name=shape.__name__)
    for name, kind, is_list in _fields(shape):
        if isinstance(kind, msgspec.StructMeta):
            if all(described.name != kind.__name__ for described in file.message_type):
                _describe(file, kind)
            spelt = kind.__name__
        else:
            spelt = "string" if kind is str else "double" if name in _FRACTIONS else "int32"
        add_field(message, name, shape.NUMBERS[name], spelt, repeated=is_list)
    return message


def _schema() -> FileDescriptorProto:
    """In proto2, text that is not UTF-8 spoils its own field and not the whole message."""
    file = FileDescriptorProto(name=FILE, package=PACKAGE, syntax="proto2")
    add_field(_describe(file, BidRequest), "regs", _REGS_NUMBER, "Regs")
    regs = file.message_type.add(name="Regs")
    for name, number in _REGS.items():
        add_field(regs, name, number, "bool")
    add_field(regs, "ext", _REGS_EXT_NUMBER, "RegsExt")
    add_field(file.message_type.add(name="RegsExt"), "gdpr", 1, "bool")
    return file


def _converter(shape: Any) -> Callable[[Any], Any]:
    """A function from a protobuf message to the same request type that JSON gives."""
    descriptors = POOL.FindMessageTypeByName(f"{PACKAGE}.{shape.__name__}").fields_by_name
    readers = {
        descriptors[name]: (name, _converter(kind) if isinstance(kind, msgspec.StructMeta) else None, is_list)
        for name, kind, is_list in _fields(shape)
    }

    def convert(message: Any) -> Any:
        values = {}
        for descriptor, value in message.ListFields():
            if reader := readers.get(descriptor):
                name, convert_inner, is_list = reader
                if convert_inner:
                    values[name] = list(map(convert_inner, value)) if is_list else convert_inner(value)
                elif type(value) is not bytes:
                    values[name] = value
        return shape(**values)

    return convert


POOL.Add(_schema())
_Message = message_class(f"{PACKAGE}.BidRequest")
to_request: Callable[[Any], BidRequest] = _converter(BidRequest)


def parse_protobuf(body: bytes) -> BidRequest:
    if len(body) > REQUEST_BYTES:
        raise too_large(REQUEST_BYTES)
    try:
        request = to_request(_Message.FromString(body))
    except DecodeError:
        raise MalformedError("body: is not an OpenRTB bid request in protobuf") from None
    if not (request.id and request.imp):
        raise MalformedError(what_is_missing(request))
    return request
