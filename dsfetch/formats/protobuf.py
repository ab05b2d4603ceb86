"""The protobuf messages of TFRecord and LMDB files, declared here so that no compiler is needed."""

from __future__ import annotations

from functools import cache
from typing import Any

from dsfetch.extras import require

# Each field is `number name type`; `*` marks a repeated one, and `**` a packed one.
_SCHEMA = {
    "BytesList": "1 value bytes*",
    "FloatList": "1 value float**",
    "Int64List": "1 value int64**",
    "Feature": "1 bytes BytesList, 2 float FloatList, 3 int64 Int64List",
    "FeatureEntry": "1 key bytes, 2 value Feature",
    "Features": "1 entries FeatureEntry*",
    "FeatureList": "1 steps Feature*",
    "FeatureListEntry": "1 key bytes, 2 value FeatureList",
    "FeatureLists": "1 entries FeatureListEntry*",
    "SequenceExample": "1 context Features, 2 lists FeatureLists",  # an Example is its field 1
    "Datum": "1 channels int32, 2 height int32, 3 width int32, 4 data bytes, 5 label int32, "
    "6 float_data float*, 7 encoded bool",
    "AnnotatedDatum": "1 datum Datum",
}


def _protobuf(module: str) -> Any:
    return require(f"google.protobuf.{module}", extra="records", purpose="This format")


@cache
def _pool() -> Any:
    descriptors = _protobuf("descriptor_pb2")
    kinds = descriptors.FieldDescriptorProto
    file = descriptors.FileDescriptorProto(name="dsfetch.proto")
    for name, fields in _SCHEMA.items():
        message = file.message_type.add(name=name)
        for number, field_name, spelled in map(str.split, fields.split(",")):
            kind = spelled.rstrip("*")
            label = kinds.LABEL_REPEATED if "*" in spelled else kinds.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number), label=label)
            if kind in _SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
            if "**" in spelled:
                field.options.packed = True
    pool = _protobuf("descriptor_pool").DescriptorPool()
    pool.Add(file)
    return pool


@cache
def message_class(name: str) -> Any:
    return _protobuf("message_factory").GetMessageClass(_pool().FindMessageTypeByName(name))


def parse(name: str, data: bytes) -> Any:
    """A message, or None if the bytes are not one."""
    try:
        return message_class(name).FromString(data)
    except _protobuf("message").DecodeError:
        return None
