from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from dsfetch.cli import flags, terminal
from dsfetch.errors import UsageError
from dsfetch.text import without_login

_USE_EXAMPLES = """\
dsfetch mirror use cn
dsfetch mirror use http://teacher.local:8000/
dsfetch mirror use --clear"""
EXAMPLES = """\
dsfetch mirror use cn"""


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION")
    use = flags.add_command(actions, "use", "save which mirrors to try first", _USE_EXAMPLES, _use)
    use.add_argument("names", nargs="*", metavar="M", help="a region, an id, a URL or a folder")
    use.add_argument("--clear", action="store_true", help="forget the saved choice")


def run(args: Namespace) -> None:
    raise UsageError(
        "`dsfetch mirror` needs an action.", hint="`dsfetch mirror --help` lists them."
    )


def _use(args: Namespace) -> None:
    from dsfetch.catalog.editing import save_preference

    if bool(args.names) == args.clear:
        raise UsageError("Name a mirror, or give --clear.", hint="Example: dsfetch mirror use cn")
    session = flags.session(args)
    names = []
    for name in args.names:
        mirror = session.mirrors.lookup(name, Path.cwd())[0]
        if name != without_login(name):
            hint = "Put the login in ~/.netrc, or define the mirror with `token_env`."
            raise UsageError("A URL with a password is not saved.", hint=hint)
        is_path = mirror not in session.mirrors.known and "://" not in name
        names.append(os.path.abspath(os.path.expanduser(name)) if is_path else name)
    path = session.settings.user_file
    save_preference(path, names)
    terminal.show(
        f"Saved in {path}: " + (f"prefer {', '.join(names)}." if names else "no preference.")
    )
