"""Parsing the command line, running one command, and turning errors into exit codes."""

from __future__ import annotations

import argparse
import gc
import importlib
import os
import sys
from collections.abc import Sequence
from keyword import iskeyword

from dsfetch import progress
from dsfetch.cli import flags, terminal
from dsfetch.errors import DsfetchError, UsageError, again_if_listing_changes, local_errors
from dsfetch.text import nearest
from dsfetch.version import __version__

COMMANDS = {
    "get": "download, verify and unpack datasets; print their folders",
    "run": "run a program unchanged; its downloads come from the cache and the mirrors",
    "import": "copy a bundle, or files that you already have, into the cache",
    "convert": "write a dataset, or your own files, in another format",
    "list": "list the datasets",
    "info": "show a dataset's licence, files and URLs, or dsfetch's paths",
    "verify": "check the cached files, and repair them if asked",
    "du": "show how much disk space each dataset takes",
    "rm": "remove datasets from the cache",
    "gc": "remove unfinished and failed downloads from the cache",
    "add": "pin a dataset, URLs or your own files: write their hashes in dsfetch.toml",
    "status": "show what differs between a dataset's pins and a folder",
    "mirror": "list, test, choose and write mirrors",
    "wanted": "list the files that this machine lacks, for `bundle --for`",
    "bundle": "put datasets in one tar file, for a machine with no network",
    "serve": "share the cache over HTTP, and download what is missing",
    "inspect": "show a file's format and contents, and check it for damage",
    "repair": "save the undamaged records of a TFRecord or IDX file",
    "preview": "draw a labelled grid of images, or the head of a table",
    "completion": "print a script for Tab completion in your shell",
}
# With the usual 700, a dataset of many files spends a tenth of its time collecting garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_EXAMPLES = """\
dsfetch convert fashion-mini --to cntk --out Data   # needs no network
dsfetch run --mirror cn -- python train.py
dsfetch get mnist --mirror cn
dsfetch import ~/Downloads"""


def main(argv: Sequence[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:
        from dsfetch.cli.commands.completion import answer_shell

        answer_shell(build_parser(list(COMMANDS)))
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    arguments = list(sys.argv[1:] if argv is None else argv)
    terminal.set_up(quiet=False, verbose=False)
    try:
        with local_errors():
            args = _parse(arguments)
            terminal.set_up(quiet=args.quiet, verbose=args.verbose)
            if not getattr(args, "yes", True):
                progress.confirm_download = terminal.confirm_download
            again_if_listing_changes(args.run)(args)
            sys.stdout.flush()
            if "session" in args:
                args.session.shrink_cache()
    except DsfetchError as error:
        terminal.show_error(error)
        return error.exit_code
    except KeyboardInterrupt:
        terminal.say("Interrupted. Run the same command to continue.")
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def build_parser(commands: Sequence[str]) -> argparse.ArgumentParser:
    """The parser, with only `commands` filled in: the others' modules are not imported."""
    parser = flags.Parser(
        prog="dsfetch",
        description="Download datasets from any mirror, or import them. Files are checked by hash.",
        epilog=flags.examples(_EXAMPLES)
        + "\n\n`dsfetch COMMAND --help` shows the options of a command.",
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
