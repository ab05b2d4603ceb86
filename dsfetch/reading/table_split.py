"""A table that is mapped from the cache."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from dsfetch.extras import require
from dsfetch.formats.images.sequence import position, several
from dsfetch.formats.tables.rows import as_python, head_text, map_arrow, with_whole_paths
from dsfetch.text import nearest, plural, some

_HEAD, _MOST_COLUMNS, _LONGEST_CELL = 5, 20, 80
_ROWS_AT_ONCE = 1024


class TableSplit:
    """Rows with named columns. It is a map-style dataset for PyTorch.

    `table[i]` is a row, as a dict. A slice or a list of indices gives a dict of lists, and a
    column's name gives a list. `classes` names the numbers in `label`, where those are known.
    """

    _reopen: Callable[..., Any]
    _reference: tuple[Any, ...]

    def __init__(
        self, folder: Path, name: str, split: str, classes: Sequence[str], root: Path | None
    ) -> None:
        table = map_arrow(folder / "table.arrow")
        self._table = with_whole_paths(table, root) if root else table
        self._has_paths = root is not None
        self._batches = self._table.to_batches()
        self._starts = [0, *accumulate(batch.num_rows for batch in self._batches)]
        self.name, self.split, self.classes = name, split, list(classes)
        self.columns: list[str] = table.column_names

    def to_arrow(self) -> Any:
        """A `pyarrow.Table` over the same map. Nothing is copied."""
        return self._table

    def to_pandas(self) -> Any:
        require("pandas", extra="pandas", purpose="to_pandas")
        return self._table.to_pandas()

    def __len__(self) -> int:
        return int(self._starts[-1])

    @as_python()
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            if index not in self.columns:
                listing = f"{nearest(index, self.columns)}The columns: {some(self.columns, 30)}"
                raise KeyError(f"There is no column {index!r}. {listing}")
            return self._table[index].to_pylist()
        if (indices := several(index, len(self))) is None:
            return self._rows([position(index, len(self))])[0]
        if isinstance(indices, range) and indices.step == 1:
            return self._table.slice(indices.start, len(indices)).to_pydict()
        rows = self._rows(indices)
        return {name: [row[name] for row in rows] for name in self.columns}

    @as_python()
    def __getitems__(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """A DataLoader fetches each batch through this."""
        return self._rows(several(indices, len(self)) or ())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._table.to_batches(_ROWS_AT_ONCE):
            with as_python():
                rows = batch.to_pylist()
            yield from rows

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopen, tuple(self._reference)

    def __repr__(self) -> str:
        size = f"{plural(len(self), 'row')} of {some(self.columns)}"
        return f"<dsfetch.TableSplit {self.name} {self.split}: {size}>"

    def _repr_html_(self) -> str:
        from html import escape

        def line(tag: str, cells: list[str]) -> str:
            short = (c if len(c) <= _LONGEST_CELL else f"{c[:_LONGEST_CELL]}..." for c in cells)
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in short) + "</tr>"

        names, *rows = head_text(self._table, _HEAD, _MOST_COLUMNS)
        body = line("th", names) + "".join(line("td", row) for row in rows)
        size = f"{plural(len(self), 'row')}, {plural(len(self.columns), 'column')}"
        # The class keeps a notebook from reading text between two $ as a formula.
        return f'<table class="mathjax_ignore tex2jax_ignore">{body}</table><p>{size}</p>'

    def _rows(self, indices: Sequence[int]) -> list[dict[str, Any]]:
        """Batch by batch, since taking from the whole table would first copy it into one piece."""
        places: dict[int, list[int]] = {}
        for index in indices:
            places.setdefault(bisect_right(self._starts, index) - 1, []).append(index)
        found: dict[int, dict[str, Any]] = {}
        for at, own in places.items():
            batch, inside = self._batches[at], [index - self._starts[at] for index in own]
            taken = batch.take(inside) if inside[1:] else batch.slice(inside[0], 1)
            found.update(zip(own, taken.to_pylist(), strict=True))
        return [dict(found[index]) for index in indices]
