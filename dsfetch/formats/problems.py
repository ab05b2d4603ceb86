"""Gathering a file's problems, so that one run can name them all."""

from __future__ import annotations

from dsfetch.errors import DataError

_MOST = 1000


class ManyProblemsError(DataError):
    def __init__(self, problems: list[str], hint: str = "") -> None:
        more = f"\n`dsfetch inspect`, with the same flags, lists {len(problems) - 1:,} more."
        super().__init__(problems[0] + more * (len(problems) > 1), hint=hint)
        self.problems = problems

    def __reduce__(self) -> tuple[type, tuple[list[str], str]]:
        return type(self), (self.problems, self.hint)


class Problems(list[DataError]):
    def add(self, error: DataError) -> None:
        self.append(error)
        if len(self) == _MOST:
            self.append(DataError(f"The check stopped after {_MOST:,} problems."))
            self.raise_any()

    def raise_any(self) -> None:
        if self:
            raise ManyProblemsError([error.message for error in self], self[0].hint)


def problems_in(error: DataError) -> list[dict[str, str]]:
    """As `inspect` lists them."""
    messages = error.problems if isinstance(error, ManyProblemsError) else [error.message]
    return [{"problem": message} for message in messages]
