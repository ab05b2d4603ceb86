from __future__ import annotations

import asyncio
import gc
import os
import signal
import socket
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from contextlib import suppress

from dsfetch import progress
from dsfetch.cli import flags, terminal
from dsfetch.errors import UsageError
from dsfetch.extras import require
from dsfetch.text import parse_size

EXAMPLES = """\
dsfetch serve --host 0.0.0.0                 # for a classroom
dsfetch serve --host 0.0.0.0 --offline       # only what is already cached"""


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--host", default="127.0.0.1", metavar="H", help="the address (default: loopback)")
    add("--port", default=8000, type=flags.count, metavar="N", help="default: 8000; 0 picks one")
    add("--max-pull", metavar="SIZE", help="download at most this much while it runs")
    add("--token", metavar="T", help="require this token; safer in DSFETCH_SERVE_TOKEN")
    add(
        "--allow-host",
        action="append",
        default=[],
        metavar="GLOB",
        help="also fetch any URL of these hosts for clients; repeatable",
    )
    add(
        "--any-repository",
        action=BooleanOptionalAction,
        default=True,
        help="fetch any public Hub repository for clients (the default)",
    )
    flags.add_gated(parser)
    flags.add_download(parser)


def run(args: Namespace) -> None:
    if args.port > 65535:
        raise UsageError(f"{args.port} is not a port.", hint="Choose one up to 65535.")
    if sys.platform != "win32":  # until it is ready to reload
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    require("aiohttp", extra="serve", purpose="`serve`")
    require("jinja2", extra="serve", purpose="`serve`")
    progress.confirm_download = lambda label, size: None  # nobody is there to answer
    gc.set_threshold(10_000, 1, 1)  # or replaced offers, which are cycles, pile up
    with suppress(KeyboardInterrupt):
        asyncio.run(_serve(args))
    progress.note("Stopped.")


async def _serve(args: Namespace) -> None:
    from dsfetch.server.app import Server
    from dsfetch.server.connections import listen, raise_file_limit
    from dsfetch.server.memory import share_one_heap
    from dsfetch.server.site import Rules, Site
    from dsfetch.server.summary import say_what_is_offered

    share_one_heap()
    file_limit = raise_file_limit()
    session = flags.session(args)
    session.cache.check_usable()
    token = args.token or os.environ.get("DSFETCH_SERVE_TOKEN", "")
    rules = Rules(
        include_gated=args.include_gated,
        any_repository=args.any_repository,
        allowed_hosts=tuple(args.allow_host),
        max_pull=None if args.max_pull is None else parse_size(args.max_pull),
        token=token,
    )
    listeners = listen(args.host, args.port)
    port = listeners[0].getsockname()[1]
    name = socket.gethostname() if args.host in ("0.0.0.0", "::", "") else args.host
    site = Site(session, rules, {name.lower(), "localhost", "127.0.0.1", "::1"}, port)
    stop = asyncio.Event()
    if sys.platform != "win32":  # which has only Ctrl-C
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, stop.set)
        loop.add_signal_handler(signal.SIGTERM, stop.set)
        loop.add_signal_handler(signal.SIGHUP, site.reload)
    say_what_is_offered(site.offer, rules)
    _announce(f"[{name}]" if ":" in name else name, port, bool(token))
    await Server(site, file_limit).run(listeners, stop)


def _announce(host: str, port: int, has_token: bool) -> None:
    progress.note(f"Serving on http://{host}:{port}/ until Ctrl-C. On each client, run this line:")
    if has_token:
        url = f"http://guest:TOKEN@{host}:{port}/"
        terminal.show(f"export DSFETCH_MIRROR={url}")
        progress.note(f'In PowerShell: $env:DSFETCH_MIRROR = "{url}"')
        progress.note(f"In cmd.exe: set DSFETCH_MIRROR={url}")
    else:
        terminal.show(f"dsfetch mirror use http://{host}:{port}/")
    sys.stdout.flush()
    variables = f"HF_ENDPOINT=http://{host}:{port}/hf{' and HF_TOKEN=TOKEN' * has_token}"
    progress.note(f"For Hugging Face's own clients, set {variables}")
    if host == "127.0.0.1":
        progress.note("Only this machine can connect. For others, add --host 0.0.0.0.")
