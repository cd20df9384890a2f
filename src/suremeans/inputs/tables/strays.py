"""Cells in a column of numbers that are no numbers, and the one message that lists them all."""

import collections
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from suremeans.inputs.tables import cells
from suremeans.inputs.tables.table import Table, unnamed
from suremeans.util.text import counted, listed, quoted

_MOST_SPELLINGS = 40  # that are listed for a column, and that are offered to --missing
_MOST_COLUMNS = 12  # that get a line
_MOST_CHARACTERS = 60  # of a spelling that is offered
_MOST_OFFERED = 100  # columns
_REMEDIES = {
    "--ignore": "to leave out what holds them",
    "--categorical": "to make each value a level",
}


@dataclass(frozen=True)
class Strays:
    """Those of one column."""

    column: str
    first: str  # where the first one is, and what is wrong with it
    spellings: collections.Counter[str]  # from the first on, until there are too many
    count: int
    fix: str

    @classmethod
    def of(cls, table: Table, name: str, numbers: cells.Numbers) -> Strays | None:
        if not len(numbers.strays):
            return None
        text = cells.as_text(table.cells[name].gather(numbers.strays)).str.strip_chars()
        spellings = text.unique(maintain_order=True).head(_MOST_SPELLINGS + 1)
        counts = dict(zip(spellings, text.unique_counts(), strict=False))
        what = f"not a number in {numbers.unit}" if numbers.unit else "not a number"
        if text[0].lower().lstrip("+-") in ("inf", "infinity"):
            what = "infinite"
        first = table.fault(int(numbers.strays[0]), name, f"{quoted(text[0])} is {what}")
        fix = "Correct the cells."
        if numbers.strays[0] == 0 and table.style.is_typed:
            has_header = table.headers[0] != unnamed(0)
            other = "delete a row of units" if has_header else "give --header-row"
            fix = f"Correct the cells, or {other}."
        return cls(name, str(first), collections.Counter(counts), len(text), fix)

    def after(self, earlier: Strays | None) -> Strays:
        if earlier is None:
            return self
        spellings = earlier.spellings
        if len(spellings) <= _MOST_SPELLINGS:
            spellings = spellings + self.spellings
        return replace(earlier, spellings=spellings, count=earlier.count + self.count)

    def __str__(self) -> str:
        others = list(self.spellings)[1:]
        if self.count == 1:
            return f"{self.first}."
        if len(others) >= _MOST_SPELLINGS:
            such = f", such as {listed(others[:5])}"
        else:
            such = f", with {listed(others, _MOST_SPELLINGS)}" if others else ""
        return f"{self.first} ({counted(self.count, 'odd cell')} in all{such})."


def refusal(found: Sequence[Strays], remedies: Sequence[str] = ()) -> ValueError:
    """`remedies` are options that take the columns. Each line of advice ends in text to paste."""
    lines = list(map(str, found[:_MOST_COLUMNS]))
    if others := [strays.column for strays in found[_MOST_COLUMNS:]]:
        lines.append(f"There are odd cells in {listed(others)} too.")
    spellings = {text.lower(): text for strays in found for text in strays.spellings}.values()
    can_paste = all(text.isprintable() and len(text) <= _MOST_CHARACTERS for text in spellings)
    lines.append(found[0].fix)
    if can_paste and len(spellings) <= _MOST_SPELLINGS:
        lines.append(f"Or, if they mean no value, give: {options_for('--missing', spellings)}")
    names = [strays.column for strays in found]
    for option in remedies if len(found) <= _MOST_OFFERED else ():
        lines.append(f"Or, {_REMEDIES[option]}, give: {options_for(option, names)}")
    return ValueError("\n".join(lines))


def options_for(option: str, values: Iterable[str]) -> str:
    """A value that starts with a dash would be taken for an option, unless = joins it to one."""
    return " ".join(
        f"{option}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}" for value in values
    )
