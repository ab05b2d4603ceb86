"""Tests that try a few cases in every run, and many under the marker `slow`."""

import inspect

import pytest
from hypothesis import given, settings


def slow(*values):
    """Values for `parametrize` that are marked `slow`."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def few_and_many(few, many):
    """Two values for `parametrize`, of which the second is marked `slow`."""
    return [pytest.param(few, id="few"), pytest.param(many, id="many", marks=pytest.mark.slow)]


def given_few_and_many(few, *by_place, **by_name):
    """As `given`, twice: with `few` examples, and under `slow` with as many as the profile says."""

    def decorate(test):
        def twice(examples, **arguments):
            settings(max_examples=examples)(given(*by_place, **by_name)(test))(**arguments)

        # pytest reads the signature to learn which fixtures and parameters to pass.
        names = [name for name in inspect.signature(test).parameters if name not in by_name]
        names = names[: len(names) - len(by_place)]
        kind = inspect.Parameter.KEYWORD_ONLY
        twice.__signature__ = inspect.Signature(
            [inspect.Parameter(name, kind) for name in ("examples", *names)]
        )
        twice.__dict__.update(test.__dict__)  # its marks
        counts = few_and_many(few, settings().max_examples)
        return pytest.mark.parametrize("examples", counts)(twice)

    return decorate
