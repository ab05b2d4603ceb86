"""Calling the command's `main` in the test's own process, and undoing all that it changes there."""

import atexit
import contextlib
import functools
import gc
import inspect
import io
import os
import subprocess
import sys
import threading
import warnings
from types import SimpleNamespace

import pytest

from dsfetch import progress
from dsfetch.cli.main import main
from dsfetch.retention import leases
from support.fork_server import READ_AT_START

# The first two handle signals. The others ask which processes are using the cache.
NEED_A_PROCESS = {"run", "serve", "rm", "gc"}


def can_call(words, variables, keywords):
    """Whether a call would be just like a process with these more variables and keywords."""
    return (
        threading.current_thread() is threading.main_thread()
        and NEED_A_PROCESS.isdisjoint(words)
        and not leases._of_this_process  # a command treats its parent's paths unlike its own
        and not any(word.startswith("s3://") for word in words)  # fsspec keeps its clients
        and keywords.keys() <= {"cwd", "umask"}
        and not any(name.startswith((*READ_AT_START, "GUARD_", "TMP")) for name in variables)
    )


def call(words, variables, cwd=".", umask=None):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        contextlib.chdir(cwd),
        pytest.MonkeyPatch.context() as patch,
        contextlib.ExitStack() as undo,
    ):
        for name, value in variables.items():
            patch.setenv(name, value)
        if umask is not None:
            undo.callback(os.umask, os.umask(umask))
        for name, stream in {"stdin": io.StringIO(), "stdout": out, "stderr": err}.items():
            patch.setattr(sys, name, stream)
        patch.setattr(sys, "argv", ["dsfetch", *words])
        patch.setattr(threading, "excepthook", threading.__excepthook__)  # which prints a traceback
        _keep_settings(patch, undo)
        _end_leases_afterwards(patch, undo)
        _forget_cached_answers()
        undo.callback(_forget_cached_answers)
        code = _exit_code(words)
    out.seek(0)
    err.seek(0)
    done = subprocess.CompletedProcess(words, code)
    done.out, done.err = out.read(), err.read()
    return done


def _exit_code(words):
    def show_warning(message, category, filename, lineno, file=None, line=None):
        sys.stderr.write(warnings.formatwarning(message, category, filename, lineno, line))

    with warnings.catch_warnings():  # they reach the user's eyes, and not pytest's summary
        warnings.showwarning = show_warning
        for hidden in (DeprecationWarning, PendingDeprecationWarning, ResourceWarning):
            warnings.simplefilter("ignore", hidden)
        try:
            return main(words)
        except SystemExit as stop:
            return stop.code or 0


def _keep_settings(patch, undo):
    """`main` sets these for good, as a program may."""
    logger = progress.logger()
    patch.setattr(logger, "handlers", [])
    patch.setattr(logger, "propagate", logger.propagate)
    patch.setattr(progress, "confirm_download", progress.confirm_download)
    undo.callback(logger.setLevel, logger.level)
    undo.callback(gc.set_threshold, *gc.get_threshold())


def _end_leases_afterwards(patch, undo):
    at_exit = SimpleNamespace(register=undo.callback, unregister=atexit.unregister)
    patch.setattr(leases, "atexit", at_exit)
    patch.setattr(leases, "_of_this_process", {})


def end_leases_of_the_test():
    """Those on the paths that `dsfetch.get` gave it, which would last until pytest ends."""
    while leases._of_this_process:
        leases._of_this_process.popitem()[1].end()


def _forget_cached_answers():
    for name in [name for name in list(sys.modules) if name.startswith("dsfetch.")]:
        for function in _cached_functions_in(name):
            function.cache_clear()


@functools.cache
def _cached_functions_in(module):
    """One with no argument gives a constant, such as the shipped index, and may keep it."""
    cached = (one for one in vars(sys.modules[module]).values() if hasattr(one, "cache_clear"))
    return [function for function in cached if inspect.signature(function).parameters]
