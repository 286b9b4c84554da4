import pytest

from elmx.io.tables import delimited_text


@pytest.fixture
def write_file(tmp_path):
    """Write text to a file exactly as given, and return its path."""

    def write(content, name="table.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content.encode(encoding))
        return path

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a file of a few hundred rows arrive in many batches."""
    monkeypatch.setattr(
        delimited_text, "TEXT_READER_CONFIG", delimited_text.TextReaderConfig(block_characters=256)
    )
