"""A user's program. It prints, as JSON, the public names and what calls to them return."""

import inspect
import json
import typing
from pathlib import Path

import numpy as np

import dsfetch


def shape_of(value):
    """A result as plain data. An object becomes its public members."""
    if isinstance(value, np.ndarray):
        return f"{value.dtype} {value.shape}"
    if isinstance(value, dict):
        return {key: shape_of(inner) for key, inner in value.items()}
    if type(value).__module__.startswith("dsfetch"):
        names = [name for name in dir(value) if not name.startswith("_")]
        members = {name: shape_of(getattr(value, name)) for name in names}
        return members | ({"[0]": shape_of(value[0])} if hasattr(value, "__getitem__") else {})
    if isinstance(value, list | tuple):
        return [shape_of(inner) for inner in value[:3]]
    if isinstance(value, Path):
        return "a path"
    return "a method" if callable(value) else value if value is None else type(value).__name__


def arguments_of(function):
    """Each way to pass each argument, and its default."""
    function = inspect.unwrap(function)
    for at, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            for options in typing.get_args(eval(parameter.annotation, function.__globals__)):
                yield from (f"{name}=" for name in options.__annotations__)
            continue
        yield f"{parameter.name}="
        if parameter.default is not parameter.empty:
            yield f"{parameter.name}={parameter.default!r} by default"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{parameter.name} at position {at}"


def names():
    for name in dsfetch.__all__:
        value = getattr(dsfetch, name)
        yield f"dsfetch.{name}"
        if inspect.isfunction(value):
            yield from (f"dsfetch.{name}({argument})" for argument in arguments_of(value))
        elif inspect.isclass(value) and issubclass(value, Exception):
            yield from (f"dsfetch.{name} is a {base.__name__}" for base in value.__mro__)
            yield f"dsfetch.{name} exits with {value.exit_code}"


def results():
    options = {"cache": "python-cache", "offline": True, "fallback": False, "retries": 1}
    folder = dsfetch.get("fashion-mini", split="test", **options)
    written = {
        to: dsfetch.convert("fashion-mini", to=to, out="python-out", split="test", **options)[0]
        for to in ("tfrecord", "lmdb", "cntk")
    }
    try:
        dsfetch.get("mnist", **options)
    except dsfetch.UnavailableError as error:
        failure = {"message": error.message, "hint": error.hint}
    return {
        "error": failure,
        "get": folder,
        "fetch": dsfetch.fetch(Path("a.tar.gz").absolute().as_uri(), **options),
        "load": dsfetch.load("fashion-mini", "test", **options),
        "convert": written,
        "import_files": dsfetch.import_files("unpacked", cache="python-cache"),
        "verify": dsfetch.verify("fashion-mini", repair=True, **options),
        "sync": dsfetch.sync("python-site", "fashion-mini", **options),
        "inspect": dsfetch.inspect(written["tfrecord"]),
        "repair": dsfetch.repair(written["tfrecord"], out="python-out/repaired"),
        "read_idx": dsfetch.read_idx("unpacked/raw"),
        "read_tfrecord": next(dsfetch.read_tfrecord(written["tfrecord"])),
        "read_lmdb": dsfetch.read_lmdb(written["lmdb"]),
        "read_cntk": next(dsfetch.read_cntk(written["cntk"])),
        "read_cityscapes": dsfetch.read_cityscapes("streets", "train", size=(2, 2)),
        "read_caffe_net": [dsfetch.read_caffe_net(f"net.{x}") for x in ("prototxt", "caffemodel")],
        "read_caffe_blob": dsfetch.read_caffe_blob("mean.binaryproto"),
    }


if __name__ == "__main__":
    print(json.dumps({"names": list(names()), "results": shape_of(results())}))
