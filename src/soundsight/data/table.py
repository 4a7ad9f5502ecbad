"""Reads CSV files as people and spreadsheets save them, and writes CSV that is safe to open in a spreadsheet.

A file that is read may have various delimiters, title rows and decimal commas.
"""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from soundsight.errors import SoundsightError
from soundsight.progress import format_size, note, printable
from soundsight.spelling import on_disk

MAX_BYTES = 100_000_000
_DELIMITERS = ",;\t"
_ROWS_SEARCHED_FOR_HEADER = 30
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_FRACTION = re.compile(r"(\d{1,9}) ?/ ?([1-9]\d{0,8})")
_CLOCK = re.compile(r"(?:(\d{1,4}):(?=[0-5]?\d:))?(\d{1,5}):([0-5]\d(?:[.,]\d+)?)")
_FLAGS = dict.fromkeys(("1", "1.0", "1,0", "y", "yes", "true"), True) | dict.fromkeys(
    ("0", "0.0", "0,0", "n", "no", "false"), False
)
_FORMULA_STARTS = ("=", "+", "-", "@")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+")


@dataclass(frozen=True)
class Row:
    """One row of a table. Its getters return None for an empty or absent cell, and raise `error` for an invalid one.

    Attributes:
        path: The file.
        line: The number of the row's first line, from 1.
        cells: The text of each known column.
        decimal_marks: The characters that cannot be a thousands separator in this file.
        unused: The names of the file's other columns.
    """

    path: Path
    line: int
    cells: Mapping[str, str]
    decimal_marks: str
    unused: tuple[str, ...] = ()

    def error(self, column: str, problem: str) -> SoundsightError:
        """Return an error that names the file, the row and `column`, followed by `problem`."""
        return SoundsightError(f"{self.path}, row {self.line}, column {column}: {problem}")

    def text(self, column: str) -> str | None:
        """Return the text of a cell."""
        return self.cells.get(column) or None

    def number(self, column: str) -> float | None:
        """Return a cell as a finite number. An ambiguous one, such as 1,000, is an error."""
        if (text := self.text(column)) is None:
            return None
        text = text.replace("\N{MINUS SIGN}", "-")
        if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text.replace(",", "."))):
            raise self.error(column, f"{text!r} is not a number. Write a plain one, such as 12.5.")
        if _MAYBE_THOUSANDS.fullmatch(text) and text[-4] not in self.decimal_marks:
            whole = text[:-4] + text[-3:]
            raise self.error(column, f"{text!r} can be read two ways. Write {whole} or {text}0.")
        return value

    def ratio(self, column: str) -> float | None:
        """Return a cell as a number, allowing a fraction such as 30000/1001."""
        if match := _FRACTION.fullmatch(self.text(column) or ""):
            return int(match[1]) / int(match[2])
        return self.number(column)

    def seconds(self, column: str) -> float | None:
        """Return a cell as seconds, allowing a clock's time such as 1:30 or 0:01:30.5."""
        if match := _CLOCK.fullmatch(self.text(column) or ""):
            return 3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3].replace(",", "."))
        return self.number(column)

    def flag(self, column: str) -> bool | None:
        """Return a cell that says 1 or 0, yes or no, or true or false."""
        if (text := self.text(column)) is not None and text.lower() not in _FLAGS:
            raise self.error(column, f"{text!r} is neither yes nor no. Write 1 or 0.")
        return None if text is None else _FLAGS[text.lower()]

    def path_in(self, column: str) -> Path | None:
        """Return a cell as a path, spelled as it is on disk if it is taken from the table's own folder."""
        if (text := self.text(column)) is None:
            return None
        if "\0" in text or "\n" in text:
            raise self.error(column, "this is not a file name. Look for a quote that is not closed.")
        try:
            os.fsencode(text)
        except UnicodeEncodeError:
            raise self.error(column, "this locale cannot spell that name. Set LC_ALL to a UTF-8 one.") from None
        # A table written on Windows or macOS reads the same elsewhere.
        return on_disk(Path(text.replace("\\", "/")), self.path.parent)

    def integer(self, column: str) -> int | None:
        """Return a cell as a whole number."""
        if (value := self.number(column)) is None:
            return None
        if not value.is_integer():
            raise self.error(column, f"{self.text(column)!r} is not a whole number.")
        return int(value)


def read_table(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """Return the non-empty rows below the header. Give the `required` and `optional` column names in lower case.

    Raises:
        SoundsightError: The file is unreadable, too large or malformed, or lacks a required column or cell.
    """
    text = _read_text(path)
    known = {*required, *optional}
    delimiter, header_line, header = _find_header(path, text, required, known)
    for column in sorted(known):
        if header.count(column) > 1:
            raise SoundsightError(f"{path}, row {header_line}: column {column} appears twice. Remove one.")
    if unused := [column for column in header if column and column not in known]:
        note(f"{path}: not using the columns {', '.join(unused)}. Known: {', '.join([*required, *optional])}.")

    body: dict[int, dict[str, str]] = {}
    for line, cells in _records(path, text, delimiter, skip=header_line, strict=True):
        if any(cells[len(header) :]):
            remedy = f"Put quotes round a value that contains {delimiter!r}."
            raise SoundsightError(f"{path}, row {line}: there are more cells than columns. {remedy}")
        if any(cells) and _as_header(cells) != header:
            body[line] = {column: cell for column, cell in zip(header, cells, strict=False) if column in known}
    marks = _decimal_marks(delimiter, [cell for cells in body.values() for cell in cells.values()])
    rows = [Row(path, line, cells, marks, tuple(unused)) for line, cells in body.items()]
    for row in rows:
        for column in required:
            if row.text(column) is None:
                raise row.error(column, "it is empty. Fill it in or remove the row.")
    return rows


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SoundsightError(f"{path} is larger than the limit of {format_size(MAX_BYTES)} for a table. Split it.")
        # Cells may be file names, whose bytes need not be UTF-8.
        return path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise SoundsightError(f"Cannot read {path}: {error.strerror}.") from None


def _records(
    path: Path, text: str, delimiter: str, skip: int = 0, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and trimmed cells of each row after `skip` lines. `strict` rejects stray quotes."""
    lines = islice(io.StringIO(text), skip, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = skip + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise SoundsightError(f"{path}, row {line}: {error}. Check its quotes.") from None


def _as_header(cells: list[str]) -> list[str]:
    return [cell.lower() for cell in cells]


def _find_header(path: Path, text: str, required: Sequence[str], known: set[str]) -> tuple[str, int, list[str]]:
    """Return the delimiter, line number and names of the early row that has the most known columns."""
    candidates = [
        (delimiter, line, header)
        for delimiter in _DELIMITERS
        for line, cells in islice(_records(path, text, delimiter), _ROWS_SEARCHED_FOR_HEADER)
        if set(required) <= set(header := _as_header(cells))
    ]
    if not candidates:
        raise SoundsightError(f"{path} has no header row naming {', '.join(required)}. Add one; save as CSV UTF-8.")
    return max(candidates, key=lambda candidate: len(known.intersection(candidate[2])))


def _decimal_marks(delimiter: str, cells: list[str]) -> str:
    if any(_DECIMAL_COMMA.fullmatch(cell) and not _MAYBE_THOUSANDS.fullmatch(cell) for cell in cells):
        return ","
    # Spreadsheets separate cells with semicolons where the comma is the decimal mark.
    return ".," if delimiter == ";" else "."


def spreadsheet_safe_csv(rows: Iterable[Mapping[str, object]], columns: Sequence[str], header: bool = True) -> str:
    """Return `columns` of `rows` as CSV, escaping text that a spreadsheet would run as a formula."""
    text = io.StringIO()
    lines = ([_escape_formula(row[column]) for column in columns] for row in rows)
    csv.writer(text, lineterminator="\n").writerows([columns, *lines] if header else lines)
    return text.getvalue()


def one_line(text: object) -> str:
    """Return `text` as a printable string with its line breaks escaped."""
    return printable(text).replace("\n", r"\n")


def unescape_formula(text: str) -> str:
    """Return a cell as it was before `spreadsheet_safe_csv` put an apostrophe in front of it."""
    return text[1:] if text[:1] == "'" and text[1:].lstrip().startswith(_FORMULA_STARTS) else text


def _escape_formula(value: object) -> object:
    """Put an apostrophe before text that begins like a formula, so that a spreadsheet does not run it."""
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
