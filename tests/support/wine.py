"""Today's dsfetch in a Windows Python, under Wine. Wine is close to Windows, but not the same."""

import os
from pathlib import Path
from subprocess import DEVNULL

from conftest import GUARD, Command
from support.files import ROOT

# At a random address, Wine's heap may cover one that Windows needs, and then it does not start.
WINE = ("setarch", "--addr-no-randomize", "wine")


def windows_path(path):
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


class Wine(Command):
    def __init__(self, folder, *program):
        self.folder = Path(folder)
        self.python = windows_path(self.folder / "python/python.exe")
        super().__init__([*WINE, *(program or (self.python, "-m", "dsfetch"))])

    def start(self, *arguments, env=(), **keywords):
        return super().start(*arguments, env=self._variables() | dict(env), **keywords)

    def _variables(self):
        variables = {
            "WINEPREFIX": self.folder / "prefix",
            "WINEDEBUG": "-all,err+virtual",
            "WINEDLLOVERRIDES": "mscoree=;mshtml=",
            "WINEPATH": windows_path(self.folder / "python/Library/bin"),
            "LC_ALL": "C.UTF-8",
            "PYTHONPATH": f"{windows_path(GUARD)};{windows_path(ROOT)}",
            "PYTHONIOENCODING": "utf-8",
        }
        for name in ("DSFETCH_HOME", "DSFETCH_REGISTRY", "GUARD_LOG"):
            variables[name] = windows_path(os.environ[name])
        return variables

    def boot(self):
        """Keep Wine's services running between commands, and away from any command's pipes."""
        for program in (["wineserver", "-p30"], [*WINE, "cmd", "/c", "exit"]):
            Command(program).start(env=self._variables(), stdout=DEVNULL, stderr=DEVNULL).wait()

    def path(self, *arguments, **keywords):
        return Path(self(*arguments, **keywords).out.strip()[2:].replace("\\", "/"))

    def start_script(self, code, **keywords):
        script = Path(f"script{len(self.started)}.py")
        script.write_text(code, "utf-8")
        self.started.append(Wine(self.folder, self.python).start(script, **keywords))
        return self.started[-1]

    def script(self, code, **keywords):
        return self.finish(self.start_script(code, **keywords))
