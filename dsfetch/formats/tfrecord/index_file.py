"""The index files that DALI and the tfrecord package keep beside a TFRecord file."""

from __future__ import annotations

import re
from pathlib import Path

from dsfetch.formats.samples import Facts
from dsfetch.formats.text.lines import bad_line, read_lines


def inspect(path: Path) -> Facts:
    records = end = 0
    for number, line in enumerate(read_lines(path), 1):
        if line.strip():
            found = re.fullmatch(r"([0-9]{1,18}) ([0-9]{1,18})", line.strip())
            if not found or int(found[1]) != end:
                raise bad_line(path, number, f"it does not give a record at offset {end}")
            records, end = records + 1, end + int(found[2])
    return {"records": records, "implied_file_size": end}
