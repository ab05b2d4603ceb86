"""The protobuf messages of TFRecord, LMDB and Caffe, declared here so no compiler is needed."""

from __future__ import annotations

from functools import cache
from typing import Any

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
    # Only the fields that give a layer's shape. The rest of a net, with its weights, is ignored.
    "Net": "1 name bytes, 2 layers V1Layer*, 3 input bytes*, 4 input_dim int32*, "
    "8 input_shape BlobShape*, 100 layer Layer*",
    "Layer": "1 name bytes, 2 type bytes, 3 bottom bytes*, 4 top bytes*, 8 include Rule*, "
    "106 convolution_param Convolution, 117 inner_product_param InnerProduct, "
    "121 pooling_param Pooling, 143 input_param Input, 104 concat_param Concat, "
    "133 reshape_param Reshape, 135 flatten_param Flatten, 202 permute_param Permute",
    "V1Layer": "1 layer V0Layer, 2 bottom bytes*, 3 top bytes*, 4 name bytes, 5 type int32, "
    "10 convolution_param Convolution, 17 inner_product_param InnerProduct, "
    "19 pooling_param Pooling, 32 include Rule*, 9 concat_param Concat",
    "V0Layer": "1 name bytes, 2 type bytes, 3 num_output uint32, 7 pad uint32, "
    "8 kernelsize uint32, 9 group uint32, 10 stride uint32, 11 pool int32",
    "Convolution": "1 num_output uint32, 3 pad uint32*, 4 kernel_size uint32*, 5 group uint32, "
    "6 stride uint32*, 9 pad_h uint32, 10 pad_w uint32, 11 kernel_h uint32, 12 kernel_w uint32, "
    "13 stride_h uint32, 14 stride_w uint32, 16 axis int32, 18 dilation uint32*",
    "Pooling": "1 pool int32, 2 kernel_size uint32*, 3 stride uint32*, 4 pad uint32*, "
    "5 kernel_h uint32, 6 kernel_w uint32, 7 stride_h uint32, 8 stride_w uint32, 9 pad_h uint32, "
    "10 pad_w uint32, 12 global_pooling int32, 13 round_mode int32",
    "InnerProduct": "1 num_output uint32, 5 axis int32",
    "Concat": "1 concat_dim uint32, 2 axis int32",
    "Flatten": "1 axis int32, 2 end_axis int32",
    "Reshape": "1 shape BlobShape, 2 axis int32, 3 num_axes int32",
    "Permute": "1 order uint32*",
    "Input": "1 shape BlobShape*",
    "Rule": "1 phase int32",
    "BlobShape": "1 dim int64**",
    "Blob": "1 num int32, 2 channels int32, 3 height int32, 4 width int32, 5 data float**, "
    "7 shape BlobShape, 8 double_data double**",
}


def _decode_error() -> type[Exception]:
    from google.protobuf.message import DecodeError

    return DecodeError


@cache
def _pool() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="dsfetch.proto")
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
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


@cache
def message_class(name: str) -> Any:
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))


def parse(name: str, data: bytes) -> Any:
    """A message, or None if the bytes are not one."""
    try:
        return message_class(name).FromString(data)
    except _decode_error():
        return None
