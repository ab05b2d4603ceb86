"""Which files of a dataset the lines of a wanted list mean. Both machines judge alike."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from dsfetch.fetching.wanted_lines import Line
from dsfetch.model import Dataset, FileSpec
from dsfetch.resolving.names import Choice
from dsfetch.sources import hf_clients


def files_meant(
    dataset: Dataset, lines: Sequence[Line]
) -> Iterator[tuple[Line, Sequence[FileSpec]]]:
    """The lines of one client count together, under the first of them."""
    files = dataset.inside(dataset.files)
    by_name = {file.name: file for file in files}
    by_hash = {value: file for file in files for value in file.hashes.values()}
    by_client = defaultdict(list)
    for line in lines:
        if line.client:
            by_client[line.client].append(line)
        elif line.pin:
            file = by_hash.get(line.pin.hex) or by_name.get(line.file or dataset.within)
            yield line, [file] if file else []
        elif line.file in by_name:
            yield line, [by_name[line.file]]
        elif line.file:
            choice = Choice(include=[line.file])
            yield line, [file for file in files if choice.takes_file(file)]
        else:
            yield line, dataset.select()
    for client, own in by_client.items():
        yield own[0], hf_clients.files_for(client, files, {line.file for line in own})
