from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch.cli import flags, terminal
from dsfetch.operations.add import add
from dsfetch.text import plural

EXAMPLES = """\
dsfetch add mnist
dsfetch add photos@v2 ./photos
dsfetch add scans@v1 /nas/scans --in-place
dsfetch add digits hf://datasets/ylecun/mnist
dsfetch add scans https://data.example/scans.tar.gz
dsfetch add scans --from urls.txt
dsfetch add scans ./scans --base-url https://data.example/scans/
dsfetch add scans --from SHA256SUMS --base-url https://data.example/scans/"""


def configure(parser: ArgumentParser) -> None:
    argument = parser.add_argument
    argument("name", metavar="NAME", help="a registered dataset, or your own NAME[@VERSION]")
    flags.add_paths(parser, "URL|PATH", "your files or folders, URLs, or an address", nargs="*")
    argument("--from", dest="listing", metavar="FILE", help="a list of URLs, or of checksums")
    argument("--base-url", metavar="URL", help="where the files without a URL can be downloaded")
    argument(
        "--no-unpack", dest="unpack", action="store_false", help="make `get` leave archives packed"
    )
    argument("--replace", action="store_true", help="pin only these files, and drop the others")
    argument("--force", action="store_true", help="replace pins that have changed")
    argument("--gated", action="store_true", help="share it only with --include-gated")
    argument("--in-place", action="store_true", help="pin the files where they are, with no copy")
    flags.add_patterns(parser)
    flags.add_json(parser)
    flags.add_download(parser)


def run(args: Namespace) -> None:
    report = add(
        args.name,
        args.paths,
        listing=args.listing,
        base_url=args.base_url,
        include=args.include,
        exclude=args.exclude,
        unpack=args.unpack,
        replace=args.replace,
        force=args.force,
        gated=args.gated,
        in_place=args.in_place,
        **flags.options(args),
    )
    if args.json:
        terminal.show_json(report._asdict())
        return
    terminal.show(f"Pinned {report.name} ({plural(report.files, 'file')}) in {report.project_file}")
    changes = {"added": report.added, "changed": report.changed, "removed": report.removed}
    if any(changes.values()) and (report.removed or len(report.added) < report.files):
        terminal.show_changes(changes)
