"""Atomic file replacement: the temporary file is private, and is always removed."""

import os
import signal
import stat
import subprocess
import sys

import pytest

from elmx.io.atomic_write import replace_atomically

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes and signals")


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("old_mode", [0o600, 0o640, 0o664])
def test_temporary_file_is_private_and_the_mode_is_kept(tmp_path, old_mode):
    (target := tmp_path / "out.csv").touch()
    target.chmod(old_mode)
    with replace_atomically(target) as temporary_path:
        temporary_path.write_text("rows")
        assert get_mode(temporary_path) == 0o600
    assert (get_mode(target), target.read_text()) == (old_mode, "rows")


def test_new_file_has_the_default_mode(tmp_path):
    (reference := tmp_path / "reference").touch()
    with replace_atomically(tmp_path / "out.csv") as temporary_path:
        temporary_path.write_text("rows")
    assert get_mode(tmp_path / "out.csv") == get_mode(reference)
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_non_regular_file_is_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"), replace_atomically(pipe):
        pass


SIGTERM_SCRIPT = """
import signal
from elmx.io.atomic_write import replace_atomically
with replace_atomically("out.csv") as outer, replace_atomically("other.csv") as inner:
    outer.write_text("half")
    signal.raise_signal(signal.SIGTERM)
"""


def test_sigterm_leaves_only_the_old_file(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    assert subprocess.run([sys.executable, "-c", SIGTERM_SCRIPT], cwd=tmp_path).returncode == -signal.SIGTERM
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out.csv": "old"}
