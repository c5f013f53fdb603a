"""The items table: titles, categories and other attributes."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import polars as pl

from kithrec.compute.csr import Csr
from kithrec.compute.kernel import Array
from kithrec.data.items.attributes import Attribute
from kithrec.data.items.tfidf import TermMatrix, build_term_matrix, concatenate_term_matrices
from kithrec.data.items.titles import TitleIndex
from kithrec.data.tables import CLEARED
from kithrec.data.vocabulary import UNKNOWN, Vocabulary
from kithrec.errors import KithrecError, format_examples, format_suggestions
from kithrec.io.schemas import ITEMS, normalise_name
from kithrec.io.table import ALIASES, ATTRIBUTE_PREFIX

type Cells = list[str | None]
#: The attribute that excludes an item from every list while it is true.
RETIRED = "retired"
_SYNONYMS = {word: role for role in ("title", "category") for word in ITEMS.roles[role]}


class Catalogue:
    """One text cell per item in each column, in vocabulary order. `|` joins categories.

    Requests read it without Polars, so that they work in a forked process.
    """

    def __init__(self, columns: Mapping[str, Cells], size: int) -> None:
        self.columns = dict(sorted(columns.items()))
        self.size = size
        self._attributes: dict[str, Attribute] = {}

    @staticmethod
    def from_rows(rows: pl.DataFrame | None, items: Vocabulary) -> Catalogue:
        """Merge `rows` by item: categories are united, and other columns keep the last value."""
        if rows is None:
            return Catalogue({}, len(items))
        aggregations = [
            _merge_categories() if name == "category" else pl.col(name).drop_nulls().last()
            for name in rows.columns
            if name != "item"
        ]
        if "category" in rows.columns:
            rows = rows.with_columns(pl.col("category").str.split("|")).explode("category")
        table = items.ids.to_frame("item").join(
            rows.group_by("item").agg(aggregations), on="item", how="left", maintain_order="left"
        )
        columns = (column.replace(CLEARED, None) for column in table.drop("item"))
        return Catalogue(
            {column.name: column.to_list() for column in columns if column.count()}, len(items)
        )

    def to_frame(self, items: Vocabulary) -> pl.DataFrame:
        columns = {"item": items.texts, **self.columns}
        return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))

    @property
    def titles(self) -> Cells | None:
        return self.columns.get("title")

    @cached_property
    def title_index(self) -> TitleIndex:
        year = self.find_column("year")
        return TitleIndex(self.titles or [], None if year is None else self.columns[year])

    @cached_property
    def alias_indices(self) -> dict[str, int]:
        """The index of the item that each alias names. An alias of several items is omitted."""
        indices: dict[str, int] = {}
        for index, cell in enumerate(self.columns.get(ALIASES, ())):
            for alias in cell.split("\n") if cell else ():
                indices[alias] = UNKNOWN if alias in indices else index
        return {alias: index for alias, index in indices.items() if index != UNKNOWN}

    @cached_property
    def numeric_titles(self) -> dict[str, list[int]]:
        """The indices of the items whose title, such as 1917, resembles an id, by title."""
        indices: dict[str, list[int]] = {}
        for item, title in enumerate(self.titles or ()):
            if title and title[0].isdecimal() and (name := title.partition(" (")[0]).isdecimal():
                indices.setdefault(name, []).append(item)
        return indices

    def find_column(self, requested_name: str) -> str | None:
        """Return the column for `requested_name`, ignoring case and punctuation, or None.

        A synonym also matches: `genre` returns `category`.
        """
        names, simplified_name = self._columns_by_simplified_name, normalise_name(requested_name)
        return names.get(simplified_name) or names.get(_SYNONYMS.get(simplified_name, ""))

    def resolve_column_name(self, column_name: str) -> str:
        """Return the existing column for `column_name`, or the name of a new one."""
        return self.find_column(column_name) or _SYNONYMS.get(
            normalise_name(column_name), ATTRIBUTE_PREFIX + column_name
        )

    def replace_values(self, changes: Mapping[str, Mapping[int, str | None]]) -> Catalogue:
        """Return a copy with `changes`, by column and item index. Parsed columns are reused."""
        columns, attributes = dict(self.columns), dict(self._attributes)
        for column_name, values in changes.items():
            name = self.resolve_column_name(column_name.removeprefix(ATTRIBUTE_PREFIX))
            known_values = {item: value for item, value in values.items() if item != UNKNOWN}
            cells = columns[name] = list(columns.get(name) or [None] * self.size)
            for item, value in known_values.items():
                cells[item] = value
            if name in attributes:
                attributes[name] = attributes[name].replace_values(known_values)
        updated = Catalogue(columns, self.size)
        updated._attributes = attributes
        if "title" not in changes and "title_index" in vars(self):
            updated.title_index = self.title_index
        return updated

    def get_attribute(self, requested_name: str) -> Attribute:
        """Return the parsed column `requested_name`, or raise `KithrecError` if there is none."""
        if (name := self.find_column(requested_name)) is None:
            names = [name.removeprefix(ATTRIBUTE_PREFIX) for name in self.columns]
            hint = (
                format_suggestions(requested_name, names)
                or f" They have: {format_examples(names, 12) or 'none'}."
            )
            raise KithrecError(f"The model's items have no column {requested_name!r}.{hint}")
        if name not in self._attributes:
            self._attributes[name] = Attribute(
                name.removeprefix(ATTRIBUTE_PREFIX), self.columns[name]
            )
        return self._attributes[name]

    @cached_property
    def retired(self) -> Array:
        """A mask of the retired items."""
        if self.find_column(RETIRED) is None:
            return np.zeros(self.size, bool)
        return self.get_attribute(RETIRED).is_true()

    @cached_property
    def category_names(self) -> Vocabulary:
        cells = set(self.columns.get("category", ())) - {None}
        return Vocabulary(sorted({name for cell in cells for name in str(cell).split("|")}))

    @cached_property
    def categories(self) -> Csr:
        """The item-by-category matrix, with an empty last row for the placeholder item."""
        if "category" not in self.columns:
            return Csr.empty(self.size + 1)
        return self.get_attribute("category").label_matrix

    @cached_property
    def common_categories(self) -> list[str]:
        """The category names, by descending item count."""
        sizes = np.bincount(self.categories.columns, minlength=len(self.category_names))
        return [self.category_names[index] for index in np.argsort(-sizes, kind="stable").tolist()]

    @cached_property
    def terms(self) -> dict[str, TermMatrix]:
        """The TF-IDF features of each column that has any."""
        names = self.columns.keys() - {self.find_column(RETIRED), ALIASES}
        terms_by_column = {
            name: build_term_matrix(self.get_attribute(name.removeprefix(ATTRIBUTE_PREFIX)))
            for name in sorted(names)
        }
        return {name: terms for name, terms in terms_by_column.items() if terms.width}

    @cached_property
    def all_terms(self) -> TermMatrix:
        """The TF-IDF features of all columns, concatenated."""
        return concatenate_term_matrices(self.terms.values(), self.size + 1)

    @cached_property
    def rarest_categories(self) -> Array:
        """Each item's least frequent category index, or the category count if it has none."""
        categories = self.categories
        sizes = np.bincount(categories.columns, minlength=1)
        order = np.lexsort((categories.columns, sizes[categories.columns], categories.row_indices))
        labels = np.full(self.size + 1, len(self.category_names))
        has_category = categories.lengths > 0
        labels[has_category] = categories.columns[order[categories.starts[:-1][has_category]]]
        return labels

    @cached_property
    def _columns_by_simplified_name(self) -> dict[str, str]:
        columns = {
            normalise_name(name.removeprefix(ATTRIBUTE_PREFIX)): name for name in self.columns
        }
        return columns | {name: name for name in ("title", "category") if name in self.columns}


def _merge_categories() -> pl.Expr:
    names = pl.col("category").str.strip_chars()
    return names.filter(names != "").unique().sort().str.join("|")
