from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import Any

from dsfetch.cli import flags, terminal
from dsfetch.errors import DataError
from dsfetch.formats.options import checked
from dsfetch.operations import inspect
from dsfetch.text import human_size, plural, quoted

EXAMPLES = """\
dsfetch inspect train-*.tfrecord
dsfetch inspect deploy.prototxt
dsfetch inspect ratings.dat --separator "::"
dsfetch inspect train_db --json"""
_SHOWN_APART = ("path", "format", "ok", "size", "damage", "warnings", "layers", "hint")
_MOST_LISTED = 20


def configure(parser: ArgumentParser) -> None:
    flags.add_paths(parser, "PATH", "a file, folder, URL or dataset")
    flags.add_json(parser)
    flags.add_reading(parser, only_layout=True)
    flags.add_download(parser)


def run(args: Namespace) -> None:
    inspector = inspect.Inspector(session := flags.session(args), checked(**flags.reading(args)))
    bad = []
    for path in [inspect.path_to_inspect(session, name) for name in args.paths]:
        facts = inspector.inspect(path)
        if args.json:
            terminal.show_json(facts, one_line=True)
        else:
            _show(facts)
        bad += [facts] * (not facts["ok"])
    if bad:
        first = bad[0]
        hint = first.get("hint", "")
        if first["format"] == "tfrecord" or (first["format"] == "idx" and "cut off" in str(first)):
            hint = (
                f"To keep the undamaged records: dsfetch repair {quoted(first['path'])} --out FILE"
            )
        which = (
            first["path"] if len(bad) == 1 else f"{plural(len(bad), 'path')} of {len(args.paths)}"
        )
        raise DataError(f"{which} did not pass the check.", hint=hint)


def damage_lines(damage: list[dict[str, Any]]) -> list[str]:
    lines = []
    for item in damage:
        stop = f"{item['stop']:,}" if item.get("stop") is not None else "the end"
        lines.append(
            item["problem"]
            + (f" at {item['start']}: bytes {item['start']:,} to {stop}" if "start" in item else "")
        )
    return _first_of(lines)


def _first_of(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LISTED
    return lines[:_MOST_LISTED] + [f"and {more:,} more; --json lists them"] * (more > 0)


def _show(facts: dict[str, Any]) -> None:
    size = f", {human_size(facts['size'])}" if "size" in facts else ""
    terminal.show(f"{facts['path']}: {facts['format']}{size}, {'ok' if facts['ok'] else 'NOT OK'}")
    if "types" in facts:
        kinds = [f"{name} ({kind})" for name, kind in facts["types"].items()]
        facts = {k: v for k, v in facts.items() if k not in ("types", "records")} | {
            "columns": kinds
        }
    _show_fields({key: value for key, value in facts.items() if key not in _SHOWN_APART}, "  ")
    for warning in _first_of([said.replace("\n", "\n    ") for said in facts.get("warnings", ())]):
        terminal.show(f"  warning: {warning}")
    terminal.show(*(f"  problem: {line}" for line in damage_lines(facts["damage"])))
    if facts.get("layers"):
        keys = ("name", "type", "kernel", "stride", "pad", "dilation", "shape")
        rows = [[_text(layer[key], "x") for key in keys] for layer in facts["layers"]]
        for row, layer in zip(rows, facts["layers"], strict=True):
            row[2] = "global" if layer.get("global_pooling") else row[2]
        terminal.show_table([[*map(str.upper, keys[:-1]), "OUTPUT"], *rows])


def _show_fields(fields: dict[str, Any], indent: str) -> None:
    for key, value in fields.items():
        name = key.replace("_", " ") if indent == "  " else key
        if isinstance(value, dict) and value and key != "label_counts":
            terminal.show(f"{indent}{name}:")
            _show_fields(value, indent + "  ")
        elif value or value == 0:
            terminal.show(f"{indent}{name}: {_text(value, ' x ')}")


def _text(value: Any, times: str) -> str:
    if isinstance(value, dict):
        value = [f"{key} ({count:,})" for key, count in value.items()]
    if not isinstance(value, list):
        return f"{value:,}" if isinstance(value, int) else value or ""
    if all(isinstance(item, int) for item in value):
        return times.join(map(str, value))
    return ", ".join(_text(item, times) for item in value[:_MOST_LISTED]) + ", ..." * (
        len(value) > _MOST_LISTED
    )
