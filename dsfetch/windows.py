"""What only Windows needs. Elsewhere, each function gives the harmless answer."""

from __future__ import annotations

import os
import sys

LONGEST_PATH = 260

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.OpenProcess.restype = _kernel.CreateFileW.restype = wintypes.HANDLE
    _INVALID_HANDLE = wintypes.HANDLE(-1).value
    _QUERY_LIMITED_INFORMATION, _GENERIC_READ = 0x1000, 0x80000000
    _OPEN_EXISTING, _STILL_ACTIVE = 3, 259
    _ACCESS_DENIED, _SHARING_VIOLATION = 5, 32

    def process_runs(pid: int) -> bool:
        """os.kill cannot ask this: on Windows it ends the process."""
        handle = wintypes.HANDLE(_kernel.OpenProcess(_QUERY_LIMITED_INFORMATION, False, pid))
        if not handle:
            return ctypes.get_last_error() == _ACCESS_DENIED  # it is another user's
        code = wintypes.DWORD(_STILL_ACTIVE)
        _kernel.GetExitCodeProcess(handle, ctypes.byref(code))
        _kernel.CloseHandle(handle)
        return code.value == _STILL_ACTIVE

    def is_in_use(path: str | os.PathLike[str]) -> bool:
        """Whether a program has the file open or mapped, so that it cannot be deleted."""
        access = wintypes.DWORD(_GENERIC_READ)
        handle = _kernel.CreateFileW(long_path(path), access, 0, None, _OPEN_EXISTING, 0, None)
        if handle == _INVALID_HANDLE:
            return ctypes.get_last_error() == _SHARING_VIOLATION
        _kernel.CloseHandle(wintypes.HANDLE(handle))
        return False

    def is_null_device(descriptor: int) -> bool:
        """For a stream that claims to be a terminal, as NUL does."""
        handle = wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))
        return not _kernel.GetConsoleMode(handle, ctypes.byref(wintypes.DWORD()))

    def long_path(path: str | os.PathLike[str]) -> str:
        """A spelling of `path` that works at any length."""
        text = os.fspath(path)
        if len(text) < LONGEST_PATH - 12 or text.startswith("\\\\?\\"):  # 12 less, for a folder
            return text
        text = os.path.abspath(text)
        return "\\\\?\\UNC" + text[1:] if text.startswith("\\\\") else "\\\\?\\" + text

else:

    def is_in_use(path: str | os.PathLike[str]) -> bool:
        return False

    def is_null_device(descriptor: int) -> bool:
        return False

    def long_path(path: str | os.PathLike[str]) -> str:
        return os.fspath(path)
