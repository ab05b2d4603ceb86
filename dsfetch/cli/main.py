"""Parsing the command line, running one command, and turning errors into exit codes."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from keyword import iskeyword

from dsfetch import progress
from dsfetch.cli import flags, terminal
from dsfetch.errors import DsfetchError, UsageError, local_errors
from dsfetch.text import nearest
from dsfetch.version import __version__

COMMANDS = {
    "get": "download, verify and unpack datasets; print their folders",
    "import": "take in files that you already have, recognised by content",
    "convert": "write a dataset, or your own files, in another format",
    "list": "list the datasets",
    "info": "show a dataset's licence, files and URLs, or dsfetch's paths",
    "verify": "hash the cache again, and optionally repair it",
    "rm": "remove datasets from the cache",
    "gc": "remove leftovers from the cache",
    "add": "pin a dataset, or your own files, in dsfetch.toml",
    "mirror": "list, test, choose and write mirrors",
    "bundle": "put datasets in one tar, for an air gap",
    "serve": "serve the cache to other machines, fetching what it lacks",
    "inspect": "say what a file is, what it holds and whether it is whole",
    "repair": "save the intact records of a TFRecord or IDX file",
    "preview": "draw a labelled grid of images",
    "completion": "print the script for a shell's completion",
}
_EXAMPLES = """\
dsfetch convert fashion-mini --to cntk --out Data   # needs no network
dsfetch get mnist --mirror cn
dsfetch import ~/Downloads"""


def main(argv: Sequence[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:
        from dsfetch.cli.commands.completion import answer_shell

        answer_shell(build_parser(list(COMMANDS)))
    arguments = list(sys.argv[1:] if argv is None else argv)
    terminal.set_up(quiet=False, verbose=False)
    try:
        with local_errors():
            args = _parse(arguments)
            terminal.set_up(quiet=args.quiet, verbose=args.verbose)
            if not getattr(args, "yes", True):
                progress.confirm_download = terminal.confirm_download
            args.run(args)
            sys.stdout.flush()
    except DsfetchError as error:
        terminal.show_error(error)
        return error.exit_code
    except KeyboardInterrupt:
        terminal.say("Interrupted. Run the same command to go on from here.")
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def build_parser(commands: Sequence[str]) -> argparse.ArgumentParser:
    """The parser, with only `commands` filled in: the others' modules are not imported."""
    parser = flags.Parser(
        prog="dsfetch",
        description="Get datasets from any mirror or folder, verified by checksum.",
        epilog=flags.examples(_EXAMPLES) + "\n\n`dsfetch COMMAND --help` says more.",
    )
    parser.add_argument("--version", action="version", version=f"dsfetch {__version__}")
    parser.set_defaults(cache=None, quiet=False, verbose=False)
    flags.add_common(parser)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    for name, summary in COMMANDS.items():
        if name not in commands:
            subparsers.add_parser(name, help=summary)
            continue
        module = importlib.import_module(f"dsfetch.cli.commands.{name}{'_' * iskeyword(name)}")
        module.configure(flags.add_command(subparsers, name, summary, module.EXAMPLES, module.run))
    return parser


def _parse(arguments: list[str]) -> argparse.Namespace:
    after_cache = {at + 1 for at, word in enumerate(arguments) if word == "--cache"}
    words = [w for at, w in enumerate(arguments) if not w.startswith("-") and at not in after_cache]
    if words and words[0] not in COMMANDS:
        hint = f"{nearest(words[0], COMMANDS)}`dsfetch --help` lists them."
        raise UsageError(f"{words[0]!r} is not a command.", hint=hint)
    parser = build_parser(words[:1])
    args = parser.parse_args(arguments)
    if args.command is None:
        parser.print_help(sys.stderr)
        raise SystemExit(UsageError.exit_code)
    return args
