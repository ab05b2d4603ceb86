"""The server's front page."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from aiohttp import web

from dsfetch.catalog.registry import MAIN_FOLDER
from dsfetch.fetching.cache_status import can_share
from dsfetch.model import Entry
from dsfetch.operations.list import summary
from dsfetch.server.site import Site
from dsfetch.session import Session
from dsfetch.text import quoted, total_size

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --wash: #8881; }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 68rem; margin: 2em auto; padding: 0 1em; }
h1 { margin-bottom: 0; } h2 { margin-top: 2.5rem; font-size: 1.2rem; }
code, pre { font: 14px ui-monospace, monospace; user-select: all; }
pre { background: var(--wash); padding: .8rem 1rem; border-radius: 6px; overflow-x: auto; }
table { width: 100%; border-collapse: collapse; table-layout: fixed; }
th, td { text-align: left; vertical-align: top; padding: .5rem .8rem .5rem 0; }
td { overflow-wrap: anywhere; }
tr { border-bottom: 1px solid var(--line); }
th, small { opacity: .7; font-size: 14px; font-weight: normal; } small { display: block; }
"""
_HEAD = (
    '<tr><th style="width:38%">Dataset</th><th style="width:12%">Size</th>'
    '<th style="width:20%">Licence</th><th>Command</th></tr>'
)


_POLICY = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}


class PageRoutes:
    def __init__(self, site: Site) -> None:
        self._site = site

    def add_to(self, app: web.Application) -> None:
        app.router.add_get("/", self._front)

    async def _front(self, request: web.Request) -> web.Response:
        site = self._site
        datasets = list((await site.after_files(site.offer.entries)).datasets.values())
        html = await site.after_files(render, site.session, datasets, site.base_url(request))
        return web.Response(text=html, content_type="text/html", headers=_POLICY)


def render(session: Session, entries: Sequence[Entry], base: str) -> str:
    here: list[str] = []
    on_request: list[str] = []
    for entry in entries:
        is_here = any(can_share(session, [file]) for file in entry.files)
        rows = here if is_here else on_request
        rows.append(_row(session, entry))
    sections = _section("Cached on this server", here)
    if not session.settings.offline:
        sections += _section("Downloaded when first asked for", on_request)
    return (
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8"><title>dsfetch mirror</title>'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>'
        "<h1>dsfetch mirror</h1><p>Run this once, and your datasets will come from here:</p>"
        f"<pre>dsfetch mirror use {escape(quoted(base))}</pre>"
        '<p>Without dsfetch, download the paths in <a href="SHA256SUMS">SHA256SUMS</a>.</p>'
        f"{sections}</html>"
    )


def _section(title: str, rows: list[str]) -> str:
    body = f"<table>{_HEAD}{''.join(rows)}</table>" if rows else "<p>Nothing yet.</p>"
    return f"<h2>{title}</h2>{body}"


def _row(session: Session, entry: Entry) -> str:
    size = total_size(file.size for file in entry.choose().select())
    partly = "<small>partly cached</small>" * (summary(session, entry)["state"] == "partial")
    commands = [f"dsfetch get {entry.name}"]
    if not session.registry.source(entry.name).is_relative_to(MAIN_FOLDER):
        commands.insert(0, f"dsfetch add {entry.name}")  # takes the entry from this mirror
    return (
        f"<tr><td><b>{escape(entry.name)}</b><small>{escape(entry.description)}</small></td>"
        f"<td>{size}{partly}</td><td>{escape(entry.licence or 'Not stated')}</td>"
        f"<td><code>{'<br>'.join(map(escape, commands))}</code></td></tr>"
    )
