from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch import progress
from dsfetch.cli import flags, terminal
from dsfetch.operations import add
from dsfetch.text import plural

EXAMPLES = """\
dsfetch add mnist
dsfetch add scans https://data.example/scans.tar.gz
dsfetch add scans ./scans --base-url https://data.example/scans/
dsfetch add scans --from SHA256SUMS --base-url https://data.example/scans/"""


def configure(parser: ArgumentParser) -> None:
    argument = parser.add_argument
    argument("name", metavar="NAME", help="a registered dataset, or a name for your own")
    argument(
        "sources", nargs="*", action=flags.Paths, metavar="URL|PATH", help="your files or folders"
    )
    argument("--from", dest="listing", metavar="FILE", help="a Pooch registry or a sha256sum list")
    argument("--base-url", metavar="URL", help="where the files without a URL can be downloaded")
    argument(
        "--no-unpack", dest="unpack", action="store_false", help="make `get` leave archives packed"
    )
    argument("--force", action="store_true", help="replace pins that have changed")
    flags.add_download(parser)


def run(args: Namespace) -> None:
    session = flags.session(args)
    if args.sources or args.listing:
        dataset = add.add_own(
            session,
            args.name,
            args.sources,
            listing=args.listing,
            base_url=args.base_url,
            unpack=args.unpack,
            force=args.force,
        )
    else:
        dataset = add.pin_registered(session, args.name)
    count = plural(len(dataset.files), "file")
    terminal.show(f"Pinned {dataset.name} ({count}) in {add.project_file(session)}")
    if not all(file.urls for file in dataset.files):
        progress.note(
            "Some files have no URL. Other people can get them by import, a bundle or a mirror. "
            "If they are online, add them again with --base-url."
        )
