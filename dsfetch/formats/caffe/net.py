"""A Caffe net's layers, with Caffe's defaults filled in."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from dsfetch.errors import DataError, local_errors
from dsfetch.formats import foreign
from dsfetch.formats.caffe import binary, layer_shapes, prototxt
from dsfetch.formats.caffe.layer_shapes import Shape, last, numbers
from dsfetch.formats.caffe.prototxt import Fields
from dsfetch.formats.samples import Facts
from dsfetch.fs import StrPath

# The old enum, from 1. Its names are these in capitals, with underscores.
_OLD_TYPES = (  # noqa: SIM905
    "Accuracy BNLL Concat Convolution Data Dropout EuclideanLoss Flatten HDF5Data HDF5Output "
    "Im2col ImageData InfogainLoss InnerProduct LRN MultinomialLogisticLoss Pooling ReLU Sigmoid "
    "Softmax SoftmaxWithLoss Split TanH WindowData Eltwise Power SigmoidCrossEntropyLoss HingeLoss "
    "MemoryData ArgMax Threshold DummyData Slice MVN AbsVal Silence ContrastiveLoss Exp "
    "Deconvolution"
).split()
_OLD_NAMES: dict[Any, str] = {
    **dict(enumerate(_OLD_TYPES, 1)),
    **{name.lower(): name for name in _OLD_TYPES},
    "conv": "Convolution",
    "pool": "Pooling",
    "softmaxloss": "SoftmaxWithLoss",
}
_TRUE = ("true", "True", "t", 1)


@local_errors()
def read_caffe_net(path: StrPath) -> list[dict[str, Any]]:
    """The layers of a .prototxt or a .caffemodel, in order.

    Each has `name` and `type`; `kernel`, `stride`, `pad` and `dilation` as [h, w], or None where
    they do not apply; and its output's `shape`, or None if that does not follow from the input.
    """
    layers: list[dict[str, Any]] = inspect(Path(path))["layers"]
    return layers


def inspect(path: Path) -> Facts:
    with open(path, "rb") as stream:
        head = stream.read(512)
    if wrong := foreign.wrong_file(head):
        raise wrong.error(path)
    is_binary = binary.is_net(head) and not foreign.is_text(head)
    net = binary.parse_net(path) if is_binary else prototxt.parse(path)
    name = "the inputs"
    try:
        shapes: dict[str, Shape | None] = dict(_inputs(net))
        inputs, layers = dict(shapes), []
        for layer in map(_modern, net.get("layer", []) + net.get("layers", [])):
            name = f"the layer {last(layer, 'name', '')!r}"
            layers.append(_layer_facts(layer, shapes))
            if layers[-1]["type"] == "Input":
                inputs |= {top: shapes[top] for top in layer.get("top", [])}
    except (ValueError, TypeError, AttributeError, LookupError) as exc:
        cause = exc if isinstance(exc, ValueError) else "a field has the wrong kind of value"
        raise DataError(f"{path}: in {name}, {cause}.", hint="Caffe would refuse it too.") from exc
    facts: Facts = {"name": str(last(net, "name", "")), "inputs": inputs, "layers": layers}
    if not layers:
        facts["warnings"] = ["it has no layers; it may be a solver or a label map"]
    return facts


def _inputs(net: Fields) -> dict[str, Shape]:
    flat = numbers(net, "input_dim")
    shapes = [numbers(shape, "dim") for shape in net.get("input_shape", [])]
    shapes = shapes or [flat[at : at + 4] for at in range(0, len(flat), 4)]
    return dict(zip(net.get("input", []), shapes, strict=False))


def _modern(layer: Fields) -> Fields:
    """A layer of any generation, as the current one spells it."""
    is_old = False
    if oldest := last(layer, "layer", None):
        inline = oldest | {"kernel_size": oldest.get("kernelsize", [])}
        blocks = ("convolution_param", "pooling_param", "inner_product_param")
        layer, is_old = layer | oldest | {block: [inline] for block in blocks}, True
    kind = last(layer, "type", "")
    if is_old or isinstance(kind, int) or kind.isupper():
        key = kind if isinstance(kind, int) else kind.lower().replace("_", "")
        kind = _OLD_NAMES.get(key, kind)
    return layer | {"type": [str(kind)]}


def _layer_facts(layer: Fields, shapes: dict[str, Shape | None]) -> dict[str, Any]:
    kind = layer["type"][0]
    facts: dict[str, Any] = {"name": str(last(layer, "name", "")), "type": kind}
    facts |= dict.fromkeys(("kernel", "stride", "pad", "dilation"))
    if kind == "Pooling":
        block = last(layer, "pooling_param", {})
        is_global = last(block, "global_pooling", False) in _TRUE
        facts |= _window(block, needs_kernel=not is_global)
        method = last(block, "pool", 0)
        facts["pool"] = {0: "MAX", 1: "AVE", 2: "STOCHASTIC"}.get(method, method)
        facts["global_pooling"] = is_global
        rounds_down = last(block, "round_mode", 0) in ("FLOOR", 1)
        facts["ceil"] = not rounds_down and last(block, "ceil_mode", 1) in _TRUE
    elif "Convolution" in kind or kind == "Deconvolution":
        block = last(layer, "convolution_param", {})
        if block or kind in ("Convolution", "Deconvolution"):
            facts |= _window(block, needs_kernel=True)
            facts["num_output"] = [0, *numbers(block, "num_output")][-1]
            facts["group"] = [1, *numbers(block, "group")][-1]
    for rule in layer.get("include", []):
        facts["phase"] = {0: "TRAIN", 1: "TEST"}.get(phase := last(rule, "phase", None), phase)
    tops = layer.get("top", [])
    outputs = layer_shapes.outputs(layer, facts, [shapes.get(b) for b in layer.get("bottom", [])])
    shapes.update(zip(tops, [*outputs, *[None] * len(tops)], strict=False))
    return facts | {"shape": outputs[0] if outputs else None}


def _window(block: Fields, *, needs_kernel: bool) -> dict[str, list[int] | None]:
    window: dict[str, list[int] | None] = {}
    axes = max(2, *(len(block.get(key, [])) for key in ("kernel_size", "stride", "pad")))
    for name, default in (("kernel", None), ("stride", 1), ("pad", 0), ("dilation", 1)):
        values = numbers(block, "kernel_size" if name == "kernel" else name)
        if f"{name}_h" in block or f"{name}_w" in block:
            if values:
                raise ValueError(f"{name} is given both as one value and for each axis")
            values = [[0, *numbers(block, f"{name}_{axis}")][-1] for axis in "hw"]
        values = values or ([] if default is None else [default])
        if values and min(values) < (name != "pad"):
            raise ValueError(f"the {name} is {values}")
        window[name] = (values * axes if len(values) == 1 else values) or None
    if needs_kernel and not window["kernel"]:
        raise ValueError("there is no kernel size")
    return window if needs_kernel else window | {"kernel": None}
