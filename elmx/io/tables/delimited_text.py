"""Read CSV, TSV and whitespace-separated text, in blocks of bounded size.

The first lines determine the delimiter and the layout. Arrow then splits each block of UTF-8 bytes into text
columns, whose non-data rows are dropped and whose numbers are parsed.
"""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched, chain, islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from elmx.backends.executor import ShutdownSafeExecutor
from elmx.io.tables.header_detection import HEADER_DETECTION_CONFIG, LAYOUT_HINT, TableLayout, detect_layout
from elmx.io.tables.reader_interface import ReaderOutput, ReaderSettings, build_frame
from elmx.io.tables.row_filtering import get_comment_pattern, select_data_rows
from elmx.io.tables.text_casting import BatchCaster, trim_cells
from elmx.preprocessing.notes import Notes
from elmx.preprocessing.patterns import NUMBER_BY_DECIMAL_MARK, is_date, is_number, match_pattern

type ParsedBlock = tuple[list[pa.Array], dict[int, str]]
"""The columns of a block, and the text of each ragged row that they omit, by its index in the block."""

_WHITESPACE_DELIMITER = " "
_NO_DELIMITER = "\x1f"  # no file has this between its cells, so each line is one cell
_DELIMITERS = "\t;|,"  # the comma is last, as it may be the decimal mark of a file that uses another


@dataclass(frozen=True)
class TextReaderConfig:
    block_characters: int = 8 << 20
    """Large enough for Arrow's parser to run at full speed, and small enough to bound memory."""
    max_threads: int = 4
    """Each thread parses one block, so this bounds memory too."""
    max_row_bytes: int = 32 << 20
    """Ends the search for a closing quote."""
    max_comment_lines: int = 10_000
    """Bounds the head of a file in which every line starts with #."""
    delimiter_sample_lines: int = 40
    """Enough for a majority vote, and few enough for `csv.Sniffer`, which is slow."""


TEXT_READER_CONFIG = TextReaderConfig()


def read_delimited_text(path: Path, settings: ReaderSettings, notes: Notes) -> ReaderOutput:
    """Yield the rows of a text file, which may be gzipped."""
    file_size, encoding = path.stat().st_size, settings.encoding
    with path.open("rb") as file:
        stream: Any = gzip.GzipFile(fileobj=file) if path.suffix.lower() == ".gz" else file
        try:
            if codecs.lookup(encoding).name != "utf-8":
                stream = io.TextIOWrapper(stream, encoding)
        except LookupError:
            raise ValueError(
                f"encoding={encoding!r} is not a text encoding. Try utf-8, gbk or cp1252."
            ) from None
        try:
            with stream:
                for frame in _read_chunks(_iterate_chunks(stream), settings, notes):
                    yield frame, file.tell() / max(1, file_size)
        except UnicodeError:
            raise ValueError(
                f"{path} is not {encoding.upper()} text. Name its encoding (encoding= in Python): "
                "--encoding gbk from Chinese Windows, cp1252 from Western Windows, or utf-16 for Excel's "
                "'Unicode Text'. If it is a workbook that was renamed, restore its .xlsx or .xls extension."
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is not a complete gzip file: {error}.") from error


def _iterate_chunks(stream: Any) -> Iterator[bytes]:
    """Yield whole lines of a binary or text stream as valid UTF-8. Each line ends in one line feed."""
    # The first chunk is short, because inferring the column types from it is slow.
    size = TEXT_READER_CONFIG.block_characters // 8
    while content := stream.read(size) + stream.readline():
        chunk = content.encode() if isinstance(content, str) else content
        if not chunk.isascii():
            chunk.decode()  # raises UnicodeError
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        yield chunk if chunk.endswith(b"\n") else chunk + b"\n"
        size = TEXT_READER_CONFIG.block_characters


def _read_chunks(chunks: Iterator[bytes], settings: ReaderSettings, notes: Notes) -> Iterator[pd.DataFrame]:
    lines, unread_bytes = _read_head(chunks, settings)
    table_lines = lines[settings.header_row - 1 if settings.header_row else settings.skip_rows :]
    delimiter = _detect_delimiter(table_lines) if table_lines else ","
    head, line_offsets = _split_rows(map(_remove_unbalanced_quotes, lines), delimiter)
    if (layout := detect_layout(head, settings, notes)) is None:
        return
    column_count = _infer_column_count(head, layout)
    data_lines = (
        _remove_unbalanced_quotes(line) if line.startswith(("# ", "% ")) else line
        for line in lines[line_offsets[layout.data_start] :]
    )
    blocks = _iterate_blocks(chain(["".join(data_lines).encode() + unread_bytes], chunks), delimiter)

    caster = BatchCaster(list(layout.column_names.values()), settings, notes, delimiter)
    first_row_number = layout.data_start + 1
    float_indices: list[int] = []
    for parsed_block, is_last in _parse_blocks(blocks, delimiter, column_count, float_indices):
        if parsed_block is None:
            raise ValueError(f"Row {first_row_number} opens a quote that is never closed.")
        raw_columns = _insert_ragged_rows(parsed_block, delimiter, first_row_number, is_last)
        raw_columns = [trim_cells(column) for column in raw_columns]
        columns, row_numbers = select_data_rows(raw_columns, first_row_number, layout, notes, is_last=is_last)
        columns, row_numbers = caster.cast_batch(columns, row_numbers, is_last=is_last)
        frame = build_frame(columns, row_numbers)
        frame.attrs = {
            "decimal": caster.resolver.file_mark,
            "unnamed": layout.unnamed_columns,
            "as_written": tuple(columns.keys() - caster.numeric_names),
        }
        yield frame
        first_row_number += len(raw_columns[0])
        float_indices[:] = [
            index
            for index, name in layout.column_names.items()
            if caster.resolver.column_marks.get(name) == "." and pa.types.is_floating(columns[name].type)
        ]


# The head of the file


def _read_head(chunks: Iterator[bytes], settings: ReaderSettings) -> tuple[list[str], bytes]:
    """Return enough lines to pass the skipped rows, comments and a preamble, and the rest of the chunk."""
    config = TEXT_READER_CONFIG
    lines: list[str] = []
    rows_needed = settings.preamble_row_count + HEADER_DETECTION_CONFIG.min_head_rows
    bytes_needed = config.block_characters // 128
    for buffer in map(io.BytesIO, chunks):
        for line in buffer:
            # UTF-16 without a byte-order mark, and many binary files, are valid UTF-8 with many NULs.
            if not lines and line.count(0) > len(line) // 4:
                raise UnicodeError
            lines.append(line.decode("utf-8" if lines else "utf-8-sig"))
            rows_needed -= not line.startswith(b"#") or len(lines) > config.max_comment_lines
            bytes_needed -= len(line)
            if rows_needed <= 0 and bytes_needed <= 0:
                return lines, buffer.read()
    return lines, b""


def _detect_delimiter(head: Sequence[str]) -> str:
    """Return the delimiter of a file that starts with the lines `head`."""
    if declaration := re.fullmatch(r'"?sep=(.)"?\s*', head[0]):
        return declaration[1]
    sample_size = TEXT_READER_CONFIG.delimiter_sample_lines
    uncommented = [line for line in head if not line.startswith("#")]
    # Delimiters inside quotes would distort the sniffer's counts.
    unquoted = re.sub(r'"[^"]*"', "q", "".join(uncommented if len(uncommented) > 1 else head))
    lines = [line for line in unquoted.split("\n") if line.strip()] or [""]
    data_lines = lines[len(lines) // 2 :][-sample_size:]
    candidates = "".join(
        symbol for symbol in _DELIMITERS if 2 * sum(symbol in line for line in data_lines) > len(data_lines)
    )
    # The header decides between two symbols that every row has. A ragged file, which the sniffer rejects,
    # still needs a delimiter so that its invalid row can be named.
    delimiter = candidates and (
        _sniff_delimiter(lines[:sample_size], candidates)
        or _sniff_delimiter(data_lines, candidates)
        or candidates[0]
    )
    if delimiter == "," and all(
        re.fullmatch(NUMBER_BY_DECIMAL_MARK[","], cell) for line in data_lines for cell in line.split()
    ):
        # "1,5 2,5" has decimal commas, and so has "1,5" under a header with a single name.
        is_single_column = "," not in lines[0] and all(map(is_number, lines[1:]))
        if is_single_column or all(len(line.split()) > 1 for line in data_lines):
            delimiter = ""
    if delimiter:
        return delimiter
    spaced_count = sum(len(cells) > 1 and any(map(is_number, cells)) for cells in map(str.split, data_lines))
    return _WHITESPACE_DELIMITER if 2 * spaced_count > len(data_lines) else _NO_DELIMITER


def _sniff_delimiter(lines: Sequence[str], candidates: str) -> str | None:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    # Keep only the delimiters, because the sniffer would take apostrophes for quotes.
    sample = "\n".join(re.sub(f"[^{_DELIMITERS}]+", "x", line) for line in lines)
    try:
        return sniffer.sniff(sample, candidates).delimiter
    except csv.Error:
        return None


def _remove_unbalanced_quotes(line: str) -> str:
    """Remove them from a comment, where they would include the next lines."""
    return line.replace('"', "") if line.startswith(("#", "%")) and line.count('"') % 2 else line


def _infer_column_count(head: list[list[str]], layout: TableLayout) -> int:
    """Return the number of cells in a data row, or raise an error if the header contradicts it."""
    data_rows = [row for row in head[layout.data_start :] if any(row)] or [list(layout.header)]
    widths = Counter(map(len, data_rows))
    if len(layout.header) in widths:
        return len(layout.header)
    column_count = widths.most_common(1)[0][0]
    if layout.header and max(layout.column_names) >= min(column_count, len(layout.header)):
        raise ValueError(
            f"The header has {len(layout.header)} names, but the rows below it have {column_count} cells. "
            "Give each column one name, and quote any cell that holds the delimiter. "
            f"If that row is not the header: {LAYOUT_HINT}"
        )
    return column_count


# Blocks


def _iterate_blocks(chunks: Iterable[bytes], delimiter: str) -> Iterator[bytes | None]:
    """Yield blocks of whole rows, and finally None if the next row opens a quote that is never closed."""
    # A quote opens a cell only at its start. Elsewhere it is an ordinary character, such as an inch mark.
    cell_character, quoted_text = f"[^{re.escape(delimiter)}\n]", '"[^"]*+(?:""[^"]*+)*+'
    indented_quote = re.compile(f'(?<!{cell_character}) *({quoted_text}"?)'.encode())
    quote = f'(?<!{cell_character}){quoted_text}"|(?<={cell_character})"'
    closed_quotes = re.compile(f'(?:[^"]++|{quote})*+'.encode())
    whole_rows = re.compile(f'(?:(?:[^"\n]++|{quote})*+\n)*+'.encode())  # several times slower
    remainder = b""
    for chunk in chunks:
        if delimiter == _WHITESPACE_DELIMITER:
            chunk = _collapse_whitespace(chunk.decode()).encode()
        block, remainder = remainder + chunk, b""
        if b'"' in block:
            if f'{delimiter} "'.encode() in block:  # Arrow ignores a quote that follows a space
                block = indented_quote.sub(rb"\1", block)
            if not closed_quotes.fullmatch(block):
                end = next(whole_rows.finditer(block)).end()
                block, remainder = block[:end], block[end:]
        if block:
            yield block
        if len(remainder) > TEXT_READER_CONFIG.max_row_bytes:
            break
    if remainder:
        yield None


def _parse_blocks(
    blocks: Iterator[bytes | None], delimiter: str, column_count: int, float_indices: Collection[int]
) -> Iterator[tuple[ParsedBlock | None, bool]]:
    """Yield each parsed block, with whether it is the last. The caller may update `float_indices`."""
    pairs = pairwise(chain(blocks, [b""]))
    thread_count = min(pa.cpu_count(), TEXT_READER_CONFIG.max_threads)
    with ShutdownSafeExecutor(thread_count) as executor:
        # The first block is parsed alone, as it shows which columns hold floats.
        for group in chain([list(islice(pairs, 1))], batched(pairs, thread_count)):
            parse = partial(_parse_block, delimiter, column_count, set(float_indices))
            parsed_blocks = executor.map(parse, [block for block, _ in group])
            yield from zip(parsed_blocks, [next_block == b"" for _, next_block in group], strict=True)


def _parse_block(
    delimiter: str, column_count: int, float_indices: Collection[int], block: bytes | None
) -> ParsedBlock | None:
    """Split `block` into text columns, and cast those of `float_indices` that hold only float literals."""
    if block is None:
        return None
    ragged_rows: dict[int, str] = {}

    def record_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
        ragged_rows[row.number - 1] = row.text
        return "skip"

    types = dict.fromkeys(map(str, range(column_count)), pa.string())
    table = pyarrow.csv.read_csv(
        pa.BufferReader(block),
        # Arrow numbers the ragged rows only without its own threads.
        pyarrow.csv.ReadOptions(column_names=list(types), use_threads=False, block_size=len(block) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=b'"' in block,
            ignore_empty_lines=False,
            invalid_row_handler=record_ragged_row,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=types, null_values=[""], strings_can_be_null=True, check_utf8=False
        ),
    )
    columns = [
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns
    ]
    for index in () if ragged_rows else float_indices:
        with suppress(pa.ArrowInvalid):
            columns[index] = columns[index].cast(pa.float64())
    return columns, ragged_rows


def _insert_ragged_rows(
    parsed_block: ParsedBlock, delimiter: str, first_row_number: int, is_last: bool
) -> list[pa.Array]:
    """Restore the ragged rows that lack no data, or are comments or footnotes. Any other is an error."""
    columns, ragged_texts = parsed_block
    if not ragged_texts:
        return columns
    column_count, row_count = len(columns), len(columns[0]) + len(ragged_texts)
    rows = dict(zip(ragged_texts, _split_rows(ragged_texts.values(), delimiter)[0], strict=True))
    regular_indices = np.delete(np.arange(row_count), list(rows))
    footer_start = row_count
    if is_last:
        is_data = np.any([trim_cells(column).is_valid() for column in columns], axis=0)
        is_data &= ~match_pattern(columns[0], "# .*")
        footer_start = int(regular_indices[is_data].max(initial=0)) + 1
    comment_pattern = get_comment_pattern(columns[0])
    for index, row in rows.items():
        if not any(row[column_count:]) and (len(row) >= column_count or not any(row)):
            continue
        # A last row with a number or a date is truncated data, and not a footnote.
        is_footnote = index >= footer_start and not is_date(row[0]) and not any(map(is_number, row))
        if not (is_footnote or re.fullmatch(comment_pattern, row[0])):
            raise ValueError(
                f"Row {first_row_number + index} has {len(row)} cell{'s' * (len(row) > 1)} where "
                f"{column_count} are expected. It starts with {row[0][:40]!r}."
            )
        rows[index] = [f"# {' '.join(row)}"]  # as one cell, it is dropped as a comment
    order = np.argsort([*regular_indices.tolist(), *rows])
    ragged_columns = [
        pa.array([row[index] or None if index < len(row) else None for row in rows.values()], pa.string())
        for index in range(column_count)
    ]
    return [pa.concat_arrays(pair).take(order) for pair in zip(columns, ragged_columns, strict=True)]


def _split_rows(lines: Iterable[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Return the stripped cells of each row, and the index of the first line of each row and of the next."""
    is_whitespace = delimiter == _WHITESPACE_DELIMITER
    if is_whitespace:
        lines = map(_collapse_whitespace, lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=not is_whitespace)
    rows, line_offsets = [], [0]
    previous_limit = csv.field_size_limit(2**31 - 1)
    try:
        for row in reader:
            rows.append([cell.strip() for cell in row])
            line_offsets.append(reader.line_num)
    finally:
        csv.field_size_limit(previous_limit)
    return rows, line_offsets


def _collapse_whitespace(text: str) -> str:
    """Leave exactly one space between the cells of each line, and start MATLAB comments with #."""
    return re.sub("(?m)^%+", "#", "\n".join(" ".join(line.split()) for line in text.split("\n")))
