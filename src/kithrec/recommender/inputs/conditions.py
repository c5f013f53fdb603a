"""The `where` filter: conditions on the columns of the items table."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from kithrec.compute.kernel import Array
from kithrec.data.items.attributes import ORDERINGS, Attribute
from kithrec.data.items.catalogue import Catalogue
from kithrec.data.resolver import Resolver
from kithrec.errors import KithrecError, format_examples, format_suggestions
from kithrec.io.cells import to_id, to_list
from kithrec.recommender.rules.schema import is_filter_list

RELATIONS = ("=", "!=", *ORDERINGS)
#: Near matches are not suggested for a column with more distinct labels than this.
MAX_SUGGESTION_LABELS = 5000


@dataclass(frozen=True)
class Condition:
    """A comparison of one column with one or more operands."""

    column: str
    relation: str
    #: The operands. With `=` any must match, and with `!=` none may.
    values: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.column}{self.relation}{'|'.join(self.values)}"

    def compute_mask(self, catalogue: Catalogue, resolver: Resolver) -> Array:
        """Return `mark_matches`, and add a note on the items that have no value."""
        mask, attribute = (
            self.mark_matches(catalogue, resolver),
            catalogue.get_attribute(self.column),
        )
        is_negative = self.relation == "!="
        is_missing = attribute.mark_missing(self.relation, self.values[0])
        if missing_count := np.count_nonzero(is_missing & (mask[:-1] == is_negative)):
            outcome = "keeps them" if is_negative else "leaves them out"
            resolver.notes.append(
                f"{missing_count:,} item(s) have no {attribute.name}, "
                f"and {str(self)[:100]} {outcome}."
            )
        return mask

    def mark_matches(self, catalogue: Catalogue, resolver: Resolver) -> Array:
        """Return a mask over the items and the placeholder. Empty cells pass only `!=`."""
        attribute = catalogue.get_attribute(self.column)
        if self.relation in ORDERINGS:
            masks = [attribute.compare_values(self.relation, value) for value in self.values]
            mask = np.all(masks, axis=0)
        else:
            mask = np.any(
                [self._match_value(attribute, value, resolver) for value in self.values], axis=0
            )
        is_negative = self.relation == "!="
        return np.append(mask ^ is_negative, is_negative)

    def _match_value(self, attribute: Attribute, value: str, resolver: Resolver) -> Array:
        """Return the items equal to `value`, and report a `value` that may be misspelt."""
        mask = attribute.mark_equal(value)
        if mask.any() or attribute.is_typed_operand(value):
            return mask
        attribute.require_text_column(value)
        if labels := attribute.labels:
            hint = format_suggestions(value, labels) if len(labels) <= MAX_SUGGESTION_LABELS else ""
            problem = f"No item's {attribute.name} is {format_examples([value])}.{hint}"
            # Without a near match, `=` only shortens the list, so a note is enough.
            if hint or self.relation == "!=":
                resolver.raise_or_note(problem, "")
            else:
                resolver.notes.append(problem)
        return mask


@dataclass(frozen=True)
class Combination:
    """Conditions of which any one, or all, must hold."""

    operator: Literal["any", "all"]
    operands: tuple[Condition | Combination, ...]

    @staticmethod
    def from_filter(where: Mapping[str, Any]) -> Combination:
        return Combination("all", tuple(parse_conditions(where)))

    def __str__(self) -> str:
        text = (" or " if self.operator == "any" else " and ").join(map(str, self.operands))
        return text if len(self.operands) == 1 else f"({text})"

    def compute_mask(self, catalogue: Catalogue, resolver: Resolver) -> Array:
        """Return a mask over the items and the placeholder.

        Missing values get no note, since another operand may decide for those items.
        """
        combine = np.logical_or if self.operator == "any" else np.logical_and
        mask = np.full(catalogue.size + 1, self.operator == "all")
        for operand in self.operands:
            evaluate = (
                operand.mark_matches if isinstance(operand, Condition) else operand.compute_mask
            )
            combine(mask, evaluate(catalogue, resolver), out=mask)
        return mask


def _parse_filter_list(key: str, filters: Sequence[Any]) -> Iterator[Condition | Combination]:
    if key not in ("any", "all") or not all(isinstance(where, Mapping) for where in filters):
        raise KithrecError(
            f"The filter on {format_examples([key])} is invalid. Only 'any' and 'all' take a list "
            "of filters, as in {'any': [{'category': 'Drama'}, {'year': 2020}]}."
        )
    if key == "any":
        yield Combination("any", tuple(map(Combination.from_filter, filters)))
    else:
        for where in filters:
            yield from parse_conditions(where)


def parse_conditions(where: Mapping[str, Any]) -> Iterator[Condition | Combination]:
    """Yield the conditions in `where`, all of which must hold.

    `where` maps a column to values or to operators, and `any` or `all` to a list of filters.
    """
    for column, specification in where.items():
        if is_filter_list(specification):
            yield from _parse_filter_list(column, specification)
            continue
        relations = specification if isinstance(specification, Mapping) else {"=": specification}
        for relation, operands in relations.items() or [(None, None)]:
            if relation not in RELATIONS:
                raise KithrecError(
                    f"{relation!r} is not an operator for {format_examples([column])}. "
                    f"Use one of: {' '.join(RELATIONS)}"
                )
            values = to_list(operands)
            if not values or any(value is None or to_id(value) == "" for value in values):
                raise KithrecError(f"The filter on {format_examples([column])} needs a value.")
            yield Condition(str(column), relation, tuple(map(to_id, values)))
