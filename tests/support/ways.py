"""Following the ways on that a refusal prints."""

import shlex

import pytest

import dsfetch


def printed(text, start):
    return [line.strip() for line in text.splitlines() if line.strip().startswith(start)]


def ways_from(source, cause="", *split, **keywords):
    """What each call gives that the refusal of this `load` prints."""
    with pytest.raises(dsfetch.UsageError) as refusal:
        dsfetch.load(source, *split, **keywords)
    assert cause in refusal.value.message
    calls = printed(refusal.value.hint, "dsfetch.load(")
    assert calls, refusal.value
    return [eval(call) for call in calls]


def commands_from(cli, *words, cause=""):
    """Run each command that the refusal of this one prints. Returns their results."""
    refusal = cli(*words, exit=2).err
    commands = printed(refusal, "dsfetch ")
    assert cause in refusal and commands, refusal
    return [cli(*shlex.split(command)[1:], "--force") for command in commands]
