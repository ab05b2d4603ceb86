"""The shapes that Caffe's layers give. Where one does not follow from the input, there is none."""

from __future__ import annotations

import math
from typing import Any

from dsfetch.formats.caffe.prototxt import Fields

Shape = list[int]
_SAME_SHAPE = {
    *("AbsVal", "BatchNorm", "Bias", "BN", "BNLL", "Dropout", "ELU", "Eltwise", "Exp", "Log"),
    *("LRN", "MVN", "Normalize", "Power", "PReLU", "ReLU", "ReLU6", "Scale", "Sigmoid"),
    *("Softmax", "Split", "TanH", "Threshold"),
}


def last(fields: Fields, name: str, default: Any) -> Any:
    """A single field's value: if it is given twice, the last wins."""
    return fields[name][-1] if fields.get(name) else default


def numbers(fields: Fields, name: str) -> list[int]:
    values = fields.get(name, [])
    if not all(isinstance(value, int) for value in values):
        raise ValueError(f"{name} is not a whole number")
    return values


def outputs(layer: Fields, facts: dict[str, Any], bottoms: list[Shape | None]) -> list[Shape]:
    kind = facts["type"]
    if kind == "Input":
        shapes = [numbers(s, "dim") for s in last(layer, "input_param", {}).get("shape", [])]
        return shapes * len(layer.get("top", [])) if len(shapes) == 1 else shapes
    known = [shape for shape in bottoms if shape]
    if not known or len(known) < len(bottoms):
        return []
    if kind in _SAME_SHAPE:
        return [known[0]] * len(layer.get("top", []))
    if last(last(layer, "convolution_param", {}), "axis", 1) != 1:
        return []
    shape = _slid(known[0], facts) if facts["stride"] else _rearranged(layer, kind, known)
    return [shape] if shape and min(shape) > 0 and max(shape) < 1 << 62 else []


def _slid(shape: Shape, facts: dict[str, Any]) -> Shape | None:
    sizes = shape[2:]
    if facts["kernel"] is None:
        return shape[:2] + [1] * len(sizes)
    window = [facts[key] for key in ("kernel", "stride", "pad", "dilation")]
    window = [w[:1] * len(sizes) if len(set(w)) == 1 else w for w in window]
    if not sizes or any(len(values) != len(sizes) for values in window):
        return None
    result = [shape[0], facts.get("num_output", shape[1])]
    for size, kernel, stride, pad, dilation in zip(sizes, *window, strict=True):
        extent = dilation * (kernel - 1) + 1
        room = size + 2 * pad - extent
        if facts["type"] == "Deconvolution":
            result.append(stride * (size - 1) + extent - 2 * pad)
        elif facts["type"] == "Pooling":
            count = (-(-room // stride) if facts["ceil"] else room // stride) + 1
            # The last window must start inside the image, not in the padding.
            result.append(count - (any(facts["pad"]) and (count - 1) * stride >= size + pad))
        else:
            result.append(room // stride + 1)
    return result


def _rearranged(layer: Fields, kind: str, bottoms: list[Shape]) -> Shape | None:
    shape = bottoms[0]
    block = last(
        layer, "inner_product_param" if kind == "InnerProduct" else f"{kind.lower()}_param", {}
    )
    axis = [1, *numbers(block, "concat_dim"), *numbers(block, "axis")][-1] % len(shape)
    if kind == "InnerProduct":
        return shape[:axis] + numbers(block, "num_output")[-1:]
    if kind == "Concat" and all(len(other) == len(shape) for other in bottoms):
        return [*shape[:axis], sum(other[axis] for other in bottoms), *shape[axis + 1 :]]
    if kind == "Flatten":
        stop = [-1, *numbers(block, "end_axis")][-1] % len(shape) + 1
        return [*shape[:axis], math.prod(shape[axis:stop]), *shape[stop:]]
    if kind == "Permute" and sorted(order := numbers(block, "order")) == list(range(len(shape))):
        return [shape[at] for at in order]
    if kind == "Reshape" and block.keys() == {"shape"}:
        dims = numbers(block["shape"][-1], "dim")
        dims = [dim or [*shape, *dims][at] for at, dim in enumerate(dims)]
        rest = math.prod(shape) // (abs(math.prod(dims)) or 1)
        return [rest if dim == -1 else dim for dim in dims]
    return None
