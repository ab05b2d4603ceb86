"""Running the command as a person would see it."""

import contextlib
import os


def on_a_terminal(cli, *arguments, typed="", exit=0, **keywords):
    """Run with a terminal for stdin and stderr, and return what it showed."""
    import pty
    import termios

    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    process = cli.start(*arguments, stdin=theirs, stderr=theirs, **keywords)
    os.close(theirs)
    os.write(ours, typed.encode())
    shown = b""
    with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):
        while more := screen.read(4096):
            shown += more
    cli.finish(process, exit)
    return shown.decode()
