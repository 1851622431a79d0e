"""CSV files, as programs write them and as spreadsheets save them."""

from __future__ import annotations

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from .errors import UsageError, nearest, require_version
from .files import MEGABYTE, read_text, shown

LIMIT, _MOST_ROWS = 16 * MEGABYTE, 250_000
_HEADER_WITHIN = 30
_FORMULA_STARTS = ("=", "+", "-", "@", "#", "'")
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_DECORATION = re.compile(r"[\u200b-\u200d\u2060\ufeff]")


class Sheet:
    """The rows below the first line that names all the required columns."""

    def __init__(self, path: Path, required: Collection[str]) -> None:
        self.name = shown(path)
        text = read_text(path, LIMIT)
        if not text.strip():
            raise UsageError(f"{self.name} is empty. Run the benchmark again.")
        lines = (text if text.isascii() else _DECORATION.sub("", text)).split("\n")
        self._start, self._delimiter, self._header = self._find_header(lines, required)
        self.preamble = lines[: self._start]
        self._lines = lines[self._start + 1 :]
        if sum(map(bool, self._lines)) > _MOST_ROWS:
            raise UsageError(f"{self.name} has over {_MOST_ROWS:,} rows. Check each run alone.")
        self._escaped = "'" in text
        self.columns = frozenset(self._header)

    def _find_header(
        self, lines: list[str], required: Collection[str]
    ) -> tuple[int, str, list[str]]:
        filled = (index for index, line in enumerate(lines) if line.strip())
        for _, index in zip(range(_HEADER_WITHIN), filled, strict=False):
            for delimiter in ",;\t|":
                cells = next(csv.reader([lines[index][:10_000]], delimiter=delimiter))
                header = [_column(cell) for cell in cells]
                if set(required) <= set(header):
                    return index, delimiter, header
        raise UsageError(
            f"{self.name} has no header with the columns {', '.join(required)}. "
            "Check that it is the right file."
        )

    def rows(self, wanted: Sequence[str]) -> Iterator[tuple[int, list[str | None]]]:
        """Each row's line number and its wanted cells: None where the row or sheet has none."""
        for column in wanted:
            if self._header.count(column) > 1:
                raise UsageError(f"{self.name} has two columns named {column}. Remove one.")
        width, first_column = len(self._header), self._header[0]
        places = [self._header.index(name) if name in self.columns else 10**9 for name in wanted]
        reader = csv.reader(
            (line + "\n" for line in self._lines), delimiter=self._delimiter, skipinitialspace=True
        )
        line = self._start + 1
        try:
            for cells in reader:
                first, line = line + 1, self._start + 1 + reader.line_num
                if line > first and self._swallows_rows(first, line):
                    raise self.error(first, "a quote opens here and swallows rows. Close it")
                cells = [cell.strip() for cell in cells]
                if not any(cells) or cells[0][:1] == "#":
                    continue
                if cells[0].lower() == first_column and list(map(_column, cells)) == self._header:
                    continue  # files joined with `cat` repeat their header
                if len(cells) > width and any(cells[width:]):
                    raise self.error(line, "it has more cells than the header. Quote its commas")
                if self._escaped:
                    cells = [cell.removeprefix("'") for cell in cells]
                size = len(cells)
                yield line, [cells[place] if place < size else None for place in places]
        except csv.Error as error:
            raise self.error(self._start + reader.line_num, f"{error}. Check its quotes") from None

    def _swallows_rows(self, first: int, last: int) -> bool:
        """A cell may span lines, but not lines that look like rows."""
        spanned = self._lines[first - self._start - 1 : last - self._start - 1]
        return any(line.count(self._delimiter) >= len(self._header) - 1 for line in spanned)

    def other_columns(self, known: Collection[str]) -> list[str]:
        return [name for name in self._header if name and name not in known]

    def refuse_misnamed(
        self, gated: Collection[str], needed: Collection[str], known: Collection[str]
    ) -> None:
        """A column under another name would be passed over, and hold nothing."""
        for column in self.other_columns([*gated, *known]):
            if meant := nearest(column, set(gated) - self.columns, 0.8):
                raise UsageError(f"{self.name}: unknown column {column!r}. Did you mean {meant!r}?")
            if missing := [name for name in needed if name not in self.columns]:
                raise UsageError(
                    f"{self.name} has the unknown column {column!r}, and lacks "
                    f"{', '.join(missing)}. Rename it, or add those; their cells may be empty."
                )

    def comments(self) -> list[str]:
        return [line for line in (*self.preamble, *self._lines) if line.startswith("#")]

    def error(self, line: int, problem: str) -> UsageError:
        return UsageError(f"{self.name}, line {line}: {problem}.")

    def number(self, line: int, column: str, cell: str | None) -> float | None:
        if not cell:
            return None
        try:
            return parse_number(cell, self._delimiter)
        except ValueError as error:
            raise self.error(line, f"{column} {cell[:40]!r} {error}") from None

    def count(self, line: int, column: str, cell: str | None) -> int | None:
        if cell and cell.isascii() and cell.isdigit() and len(cell) < 19:
            return int(cell)
        value = self.number(line, column, cell)
        if value is not None and not (0 <= value < math.inf and value.is_integer()):
            raise self.error(line, f"{column} is {cell!r}, but must be a whole number, 0 or more")
        return None if value is None else int(value)


def title(kind: str, version: int) -> str:
    """The first line of our own CSV formats."""
    return f"# compilegate {kind} format {version}\n"


def check_title(sheet: Sheet, kind: str, version: int) -> int:
    """A file without the title line, as someone may write by hand, is of format 1."""
    found = re.search(rf"compilegate {kind} format (\d+)", "\n".join(sheet.preamble), re.IGNORECASE)
    its = int(found[1]) if found else 1
    require_version(its, version, sheet.name)
    return its


def _column(cell: str) -> str:
    return "_".join(cell.strip().strip("\"'#").lower().replace("-", " ").split())


def parse_number(cell: str, delimiter: str) -> float:
    """With semicolons, a point may group thousands; and a comma may do that anywhere."""
    marks = "[,.]" if delimiter == ";" else ","
    if re.fullmatch(rf"[1-9]\d{{0,2}}{marks}\d{{3}}", cell):
        raise ValueError("is ambiguous. Drop the separator, or add a fourth decimal")
    try:
        return float(cell.replace(",", ".", 1))
    except ValueError:
        raise ValueError("is not a number") from None


def printable(text: str) -> str:
    """On one line, with an escape for each character that a CSV could not give back."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def as_read(text: str) -> str:
    """What is left of a text once it has been a cell."""
    return _DECORATION.sub("", printable(text)).strip()


def folded(name: str) -> str:
    """The same for all the spellings that a person would take for one name."""
    return unicodedata.normalize("NFKC", as_read(name)).casefold()


def as_csv(rows: Iterable[Iterable[object]]) -> str:
    """Floats get six decimals, and text that a spreadsheet would run gets its apostrophe."""

    def spell(cell: object) -> object:
        if isinstance(cell, float):
            return f"{cell:.6f}"
        if isinstance(cell, str):
            return f"'{printable(cell)}" if cell.startswith(_FORMULA_STARTS) else printable(cell)
        return cell

    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows(map(spell, row) for row in rows)
    return out.getvalue()
