from __future__ import annotations

from argparse import REMAINDER, ArgumentParser, Namespace

from dsfetch.cli import flags
from dsfetch.errors import UsageError

EXAMPLES = """\
dsfetch run --mirror cn -- python train.py       # its downloads come from China, verified
dsfetch run --record paper -- python train.py    # pin whatever it downloads
dsfetch run --offline -- python train.py         # answer only from the cache"""


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--record", metavar="NAME", help="pin what it downloads in dsfetch.toml, under this name")
    add(
        "--skip",
        action="append",
        default=[],
        metavar="GLOB",
        help="do not answer these URLs or this host; repeatable",
    )
    add(
        "--any-url",
        action="store_true",
        help="also read https to hosts that no entry lists, and so help with their files",
    )
    flags.add_download(parser)
    add("program", nargs=REMAINDER, metavar="-- COMMAND", help="the program, and its arguments")


def run(args: Namespace) -> None:
    from dsfetch.proxy.child.process import exit_as
    from dsfetch.proxy.run import run_command

    command = args.program[args.program[:1] == ["--"] :]
    if not command:
        raise UsageError("There is no command to run.", hint="Try: dsfetch run -- python train.py")
    exit_as(run_command(flags.options(args), command, args.record, args.skip, args.any_url))
