"""Validate an output path before any computation, and replace a file atomically."""

import os
import signal
import stat
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

type FilePath = str | os.PathLike[str]

_temporary_paths: set[Path] = set()


def require_writable(output_path: FilePath, *protected_paths: FilePath) -> None:
    """Raise unless `output_path` can be written without altering `protected_paths`, even through links."""
    target = Path(output_path).resolve()
    for protected_path in protected_paths:
        protected = Path(protected_path).resolve()
        if target == protected or (target.exists() and protected.exists() and target.samefile(protected)):
            raise ValueError(
                f"Cannot write {output_path}: that would overwrite {protected_path}. Choose another name."
            )
        if protected.is_dir() and target.is_relative_to(protected):
            raise ValueError(
                f"Cannot write {output_path}: it would become part of the table in {protected_path}."
            )
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {output_path}: the directory {target.parent} does not exist.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {output_path}: it is a directory.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {output_path}: it is not a regular file.")
    if not all(os.access(path, os.W_OK) for path in (target.parent, target) if path.exists()):
        raise PermissionError(f"Cannot write {output_path}: the file or its directory is read-only.")


@contextmanager
def replace_atomically(path: FilePath) -> Iterator[Path]:
    """Yield an empty temporary file that replaces `path` if the block succeeds, and is removed otherwise.

    The temporary file is never readable by more users than `path` is.
    """
    require_writable(path)
    target = Path(path).resolve()
    temporary_path = target.with_name(f".{target.stem[:40]}.{uuid.uuid4().hex[:8]}{target.suffix}")
    with _remove_on_exit(temporary_path):
        temporary_path.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            _copy_permissions(target, temporary_path)
        temporary_path.replace(target)


def _copy_permissions(target: Path, temporary_path: Path) -> None:
    target_status = target.stat()
    mode = stat.S_IMODE(target_status.st_mode)
    if target_status.st_gid != temporary_path.stat().st_gid:
        try:
            os.chown(temporary_path, -1, target_status.st_gid)
        except PermissionError:  # a different group must not inherit the old group's permissions
            mode &= ~stat.S_IRWXG
    temporary_path.chmod(mode)


@contextmanager
def _remove_on_exit(temporary_path: Path) -> Iterator[None]:
    """Remove the file on exit, even on SIGTERM, which skips `finally`. A custom handler is not replaced."""
    installs_handler = (
        threading.current_thread() is threading.main_thread()  # only it may set a handler
        and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    )
    _temporary_paths.add(temporary_path)
    if installs_handler:
        signal.signal(signal.SIGTERM, _handle_sigterm)
    try:
        yield
    finally:
        temporary_path.unlink(missing_ok=True)
        _temporary_paths.discard(temporary_path)
        if installs_handler:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _handle_sigterm(signal_number: int, _: FrameType | None) -> None:
    for temporary_path in tuple(_temporary_paths):
        temporary_path.unlink(missing_ok=True)
    signal.signal(signal_number, signal.SIG_DFL)
    signal.raise_signal(signal_number)
