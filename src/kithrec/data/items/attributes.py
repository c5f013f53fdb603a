"""One column of the items table, and the filters on it.

A filter's operand decides how cells are read: as booleans, numbers, dates or text. The result for
one item therefore does not depend on the type that the other items' values suggest.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array
from kithrec.data.items.literals import (
    DateParser,
    has_decimal_commas,
    infer_date_parser,
    parse_dates,
    parse_number,
    parse_period,
)
from kithrec.data.vocabulary import Vocabulary
from kithrec.errors import KithrecError, format_examples
from kithrec.io.cells import BOOLEANS

ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_BOOLEAN_WORDS = ("true", "false", "yes", "no")
_TEXT_COLUMNS = ("title", "category")


class _Range(NamedTuple):
    """An operand as a closed interval, with each item's value in the same unit (NaN if none)."""

    quantities: Array
    low: float
    high: float


class Attribute:
    """A dictionary-encoded column. Each distinct value is parsed and tested once."""

    def __init__(self, name: str, cells: Sequence[str | None]) -> None:
        self.name = name
        codes_by_value: dict[str | None, int] = {None: -1}
        #: Each item's index into `values`, or -1 where the cell is empty.
        self.codes = np.array(
            [codes_by_value.setdefault(cell, len(codes_by_value) - 1) for cell in cells], int
        )
        self.values = [value for value in codes_by_value if value is not None]

    def replace_values(self, cells: Mapping[int, str | None]) -> Attribute:
        """Return a copy in which `cells`, keyed by item index, replace the existing values."""
        codes_by_value = dict(zip([None, *self.values], range(-1, len(self.values)), strict=True))
        codes = self.codes.copy()
        codes[[*cells]] = [
            codes_by_value.setdefault(cell, len(codes_by_value) - 1) for cell in cells.values()
        ]
        values = [value for value in codes_by_value if value is not None]
        # A value that no item has any longer must not influence parsing or suggestions.
        is_used = np.bincount(codes + 1, minlength=len(values) + 1)[1:] > 0
        updated = Attribute(self.name, [])
        updated.codes = np.append(is_used.cumsum() - 1, -1)[codes]
        updated.values = [values[code] for code in np.flatnonzero(is_used).tolist()]
        return updated

    @cached_property
    def kind(self) -> Literal["number", "date", "text"]:
        """The type of most non-empty cells."""
        if self.name not in _TEXT_COLUMNS:
            if self._is_majority(~np.isnan(self._numbers)):
                return "number"
            if self._is_majority(~np.isnan(self._dates)):
                return "date"
        return "text"

    @property
    def quantities(self) -> Array:
        """Each item's number, or its date in Unix seconds; NaN where it has none."""
        return self._numbers if self.kind == "number" else self._dates

    @cached_property
    def label_matrix(self) -> Csr:
        """The item-by-label matrix. A cell such as `Comedy|Drama` has two labels."""
        labels = Vocabulary(sorted({part for value in self.values for part in value.split("|")}))
        rows = [labels.get_indices(sorted(set(value.split("|")))) for value in self.values]
        columns = np.concatenate([np.empty(0, np.int32), *rows])
        labels_by_value = Csr.from_lengths(
            np.array([*map(len, rows)], int), columns, np.ones(len(columns))
        )
        return labels_by_value.take(np.append(self.codes, -1))

    @property
    def labels(self) -> list[str]:
        """The distinct labels of a text column. Empty for other types."""
        if self.kind != "text":
            return []
        return list({part: None for value in self.values for part in value.split("|")})

    def mark_missing(self, relation: str, operand: str | None = None) -> Array:
        """Return a mask of the items that have no value to compare with `operand`."""
        if relation in ORDERINGS:
            if operand is not None and (interval := self._parse_range(operand)):
                return np.isnan(interval.quantities)
            if self.kind != "text":
                return np.isnan(self.quantities)
        return self.codes < 0

    def mark_equal(self, operand: str) -> Array:
        """Return a mask of the items whose value, or one of whose labels, equals `operand`.

        Case is ignored, `10` equals `10.0`, and `yes` equals `true`.
        """
        folded = operand.casefold()
        is_equal = np.zeros(len(self.values), bool)
        is_equal[self._codes_by_label.get(folded, [])] = True
        mask = self._map_to_items(is_equal)
        if self._is_boolean_operand(folded):
            mask |= self._match_boolean(folded)
        if interval := self._parse_range(operand):
            mask |= (interval.quantities >= interval.low) & (interval.quantities <= interval.high)
        return mask

    def compare_values(self, relation: str, operand: str) -> Array:
        """Return a mask of the items whose value is `<`, `<=`, `>` or `>=` `operand`.

        Raises:
            KithrecError: If `operand` has a type that the column does not hold.
        """
        predicate = ORDERINGS[relation]
        if interval := self._parse_range(operand):
            bound = interval.high if relation in ("<=", ">") else interval.low
            mask: Array = predicate(interval.quantities, bound)
            return mask
        self.require_text_column(operand)
        if self.values and (parse_period(operand) or not np.isnan(parse_number(operand))):
            raise KithrecError(
                f"The column {self.name!r} holds text such as {format_examples(self.values, 2)}, "
                f"so it cannot be compared with {operand}."
            )
        folded = operand.casefold()
        return self._map_to_items([predicate(value.casefold(), folded) for value in self.values])

    def is_typed_operand(self, operand: str) -> bool:
        """Return whether `operand` is a boolean, number or date, and some cell is one too."""
        return self._is_boolean_operand(operand.casefold()) or bool(self._parse_range(operand))

    def require_text_column(self, operand: str) -> None:
        """Raise `KithrecError` for the text `operand` if the column holds numbers or dates."""
        if self.kind != "text":
            example = "1990" if self.kind == "number" else "2024-05-31"
            raise KithrecError(
                f"The column {self.name!r} holds {self.kind}s, and {operand!r} is not one. "
                f"Write it like {example}."
            )

    def is_true(self) -> Array:
        """Return a mask of the items whose value is a spelling of true."""
        return self._map_to_items([BOOLEANS.get(value.casefold(), False) for value in self.values])

    def _map_to_items(self, mask_by_value: Sequence[bool] | Array) -> Array:
        mask: Array = np.append(np.asarray(mask_by_value, bool), False)[self.codes]
        return mask

    def _is_majority(self, mask: Array) -> bool:
        return bool(2 * mask.sum() > (self.codes >= 0).sum())

    def _is_boolean_operand(self, folded: str) -> bool:
        return folded in BOOLEANS and bool(self._boolean_spellings)

    def _match_boolean(self, operand: str) -> Array:
        """Return a mask of the items with another spelling of the boolean `operand`.

        Letters and digits are also codes, such as the grade F. Two letters never match, and a
        letter matches a digit only in a column of mostly booleans. A positive number is `true`.
        """
        is_equal = np.zeros(len(self.values), bool)
        for code, spelling in self._boolean_spellings.items():
            has_word = spelling in _BOOLEAN_WORDS or operand in _BOOLEAN_WORDS
            if has_word or (not (spelling + operand).isalpha() and self._is_mostly_boolean):
                is_equal[code] = BOOLEANS[spelling] is BOOLEANS[operand]
        mask = self._map_to_items(is_equal)
        if operand in ("true", "yes") and self.name not in _TEXT_COLUMNS:
            mask |= self._numbers > 0
        return mask

    def _parse_range(self, operand: str) -> _Range | None:
        """Parse `operand` as a number or a date. Return None if no cell has that type.

        An operand such as 1995 is both, and takes the type that more cells have.
        """
        if self.name in _TEXT_COLUMNS:
            return None
        ranges = []
        number = parse_number(operand, self._has_decimal_commas and "." not in operand)
        if not np.isnan(number):
            ranges.append(_Range(self._numbers, number, number))
        if self._date_count:
            [seconds] = parse_dates(self._date_parser, [operand])
            low, high = parse_period(operand) or (seconds, seconds)
            if not np.isnan(low):
                ranges.append(_Range(self._dates, low, high))
        counts = [np.count_nonzero(~np.isnan(interval.quantities)) for interval in ranges]
        return ranges[counts.index(max(counts))] if any(counts) else None

    @cached_property
    def _boolean_spellings(self) -> dict[int, str]:
        folded = enumerate(value.casefold() for value in self.values)
        return {code: value for code, value in folded if value in BOOLEANS}

    @cached_property
    def _is_mostly_boolean(self) -> bool:
        return self._is_majority(np.isin(self.codes, [*self._boolean_spellings]))

    @cached_property
    def _codes_by_label(self) -> dict[str, list[int]]:
        codes: dict[str, list[int]] = {}
        for code, value in enumerate(self.values):
            folded = value.casefold()
            for label in (folded, *(folded.split("|") if "|" in folded else ())):
                codes.setdefault(label.strip(), []).append(code)
        return codes

    @cached_property
    def _has_decimal_commas(self) -> bool:
        return has_decimal_commas(self.values)

    @cached_property
    def _numbers(self) -> Array:
        numbers = [parse_number(value, self._has_decimal_commas) for value in self.values]
        by_item: Array = np.append(numbers, np.nan)[self.codes]
        return by_item

    @cached_property
    def _dates(self) -> Array:
        by_item: Array = np.append(parse_dates(self._date_parser, self.values), np.nan)[self.codes]
        return by_item

    @cached_property
    def _date_count(self) -> int:
        return int(np.count_nonzero(~np.isnan(self._dates)))

    @cached_property
    def _date_parser(self) -> DateParser:
        return infer_date_parser(self.values)
