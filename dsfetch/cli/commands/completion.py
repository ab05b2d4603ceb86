from __future__ import annotations

import argparse
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from typing import Any

import argcomplete

from dsfetch.errors import DsfetchError
from dsfetch.folders.export import LAYOUTS
from dsfetch.formats.dispatch import WRITERS
from dsfetch.session import Session

EXAMPLES = """\
eval "$(dsfetch completion bash)"    # in ~/.bashrc; likewise for zsh, after compinit
dsfetch completion fish > ~/.config/fish/completions/dsfetch.fish"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish", "powershell"])


def run(args: Namespace) -> None:
    print(argcomplete.shellcode(["dsfetch"], shell=args.shell))


def answer_shell(parser: ArgumentParser) -> None:
    """Give the shell its candidates, and exit."""
    _Finder()(
        parser,
        always_complete_options=False,
        print_suppressed=True,  # the download flags that a command's help leaves out
        default_completer=_Completer(),
    )


class _Finder(argcomplete.CompletionFinder):
    def quote_completions(
        self, completions: list[str], cword_prequote: str, last_wordbreak_pos: int | None
    ) -> list[str]:
        """Bash starts a new word at an @, but unlike a colon, it is replaced with that word."""
        at = last_wordbreak_pos
        if at is not None and all(word[at : at + 1] == "@" for word in completions):
            at -= 1
        return super().quote_completions(completions, cword_prequote, at)


def _datasets(prefix: str) -> Iterable[str]:
    registry = Session({}).registry
    name, colon, _ = prefix.partition(":")
    on_labs = {listing.name: listing for _, listing in registry.on_labs()}  # at the last look
    bare, at, _ = name.partition("@")
    if not colon and at:
        versions = [*registry.versions(bare), *(on_labs[bare].versions if bare in on_labs else ())]
        return [f"{bare}@{version}" for version in dict.fromkeys(versions)]
    if not colon:
        return sorted({*registry.names(), *on_labs}) + (registry.wider_names() if prefix else [])
    if name not in registry and bare in on_labs:
        return [f"{name}:{variant}" for variant in on_labs[bare].row["variants"]]
    return [f"{name}:{v}" for v in (*registry.entry(name).variants, *registry.more_variants(name))]


def _mirrors(prefix: str) -> Iterable[str]:
    return {word for m in Session({}).mirrors.known for word in (m.id, m.region) if word}


def _sources(prefix: str) -> Iterable[str]:
    return [*_datasets(prefix), *argcomplete.FilesCompleter()(prefix)]


_BY_METAVAR: dict[Any, Callable[[str], Iterable[str]]] = {
    "NAME": _datasets,
    "SOURCE": _sources,
    "M": _mirrors,
    "FORMAT": lambda prefix: WRITERS,
    "L": lambda prefix: LAYOUTS,
}


class _Completer(argcomplete.completers.BaseCompleter):
    def __call__(self, *, prefix: str, action: argparse.Action, **_: Any) -> list[str]:
        try:
            return list(_BY_METAVAR.get(action.metavar, argcomplete.FilesCompleter())(prefix))
        except DsfetchError:  # the command will report it, at a better moment
            return []
