"""Matching the items of one table to those of another, by external id or else by title."""

from enum import StrEnum
from typing import NamedTuple

from kithrec.ingest.matching.item_table import ItemTable, is_same_author, is_same_volume


class MatchMethod(StrEnum):
    """How an item was matched. The matches file lists its rows in this order."""

    AMBIGUOUS = "in doubt"
    TITLE_ONLY = "title alone"
    PARTIAL_TITLE = "part of title, and year"
    ADJACENT_YEAR = "title, a year apart"
    CORRECTED = "corrected"
    NOT_FOUND = "not found"
    TITLE_AND_AUTHOR = "title and author"
    TITLE_AND_YEAR = "title and year"
    EXTERNAL_ID = "id"


#: The methods that an exact title and year overrides.
APPROXIMATE_METHODS = (MatchMethod.PARTIAL_TITLE, MatchMethod.ADJACENT_YEAR)


class Match(NamedTuple):
    #: The item's id in the catalogue, or None if it has no certain match.
    item: str | None
    method: MatchMethod
    #: The catalogue ids between which an ambiguous match could not decide.
    candidate_ids: tuple[str, ...] = ()


def match_items(items: ItemTable, catalogue: ItemTable) -> list[Match]:
    """Return the match in `catalogue` of each of `items`."""
    matches = [_match_item(items, index, catalogue) for index in range(len(items.ids))]
    # Two items that are known to differ cannot both match one catalogue item.
    indices_by_target: dict[str, list[int]] = {}
    for index, match in enumerate(matches):
        if match.item is not None:
            indices_by_target.setdefault(match.item, []).append(index)
    checked_matches = list(matches)
    for target, indices in indices_by_target.items():
        for index in indices:
            if any(_is_contradicted(items, matches, index, other) for other in indices):
                checked_matches[index] = Match(None, MatchMethod.AMBIGUOUS, (target,))
    return checked_matches


def _is_contradicted(items: ItemTable, matches: list[Match], index: int, other: int) -> bool:
    """Return whether `other` is a different item whose match to the same target is no worse."""
    method, other_method = matches[index].method, matches[other].method
    # Each edition of a book has its own ISBN, so different ISBNs contradict nothing.
    if other == index or method in (MatchMethod.EXTERNAL_ID, MatchMethod.TITLE_AND_AUTHOR):
        return False
    ids, titles = items.ids, items.titles
    has_duplicate_title = titles[other] == titles[index] and all(
        ids[row].startswith(titles[index]) for row in (other, index)
    )
    has_other_id = any(
        values[index] and values[other] and values[index] != values[other]
        for values in items.external_ids.values()
    )
    # One site does not list one film under two titles, but two sites may.
    is_same_source = (ids[other] == titles[other]) == (ids[index] == titles[index])
    is_other_closer = method in APPROXIMATE_METHODS and other_method == MatchMethod.TITLE_AND_YEAR
    are_both_partial = method == other_method == MatchMethod.PARTIAL_TITLE
    if method == MatchMethod.TITLE_AND_YEAR and other_method in APPROXIMATE_METHODS:
        return False
    return (
        has_duplicate_title
        or has_other_id
        or ((is_other_closer or are_both_partial) and is_same_source)
    )


def _match_item(items: ItemTable, index: int, catalogue: ItemTable) -> Match:
    registries = [
        registry
        for registry, ids in items.external_ids.items()
        if ids[index] and registry in catalogue.external_ids
    ]
    for registry in registries:
        external_id = items.external_ids[registry][index]
        if len(candidates := catalogue.indices_by_external_id.get(external_id, [])) == 1:
            return Match(catalogue.ids[candidates[0]], MatchMethod.EXTERNAL_ID)
    titles, author = items.parse_titles(index), items.authors[index]
    if author and catalogue.has_authors:
        # The editions of a book differ in year and ISBN, so neither is compared.
        candidates = [
            row
            for row in catalogue.title_index.find_by_main_name(titles)
            if is_same_author(catalogue.authors[row], author)
            and is_same_volume(catalogue.parse_titles(row)[0], titles[0])
        ]
        return _choose_match(
            items.titles[index], catalogue, candidates, MatchMethod.TITLE_AND_AUTHOR
        )
    result = catalogue.title_index.match_titles(titles)
    candidates = [
        row
        for row in result.indices
        if not any(catalogue.external_ids[registry][row] for registry in registries)
    ]
    # A book's brackets hold its series, so a title that matches without them is the same book.
    if result.is_uncertain and not (author and _is_main_name(catalogue, candidates, items, index)):
        method = MatchMethod.AMBIGUOUS
    elif result.is_partial:
        method = MatchMethod.PARTIAL_TITLE
    elif titles[0].year is None:
        method = MatchMethod.TITLE_ONLY
    else:
        method = MatchMethod.ADJACENT_YEAR if result.year_gap else MatchMethod.TITLE_AND_YEAR
    return _choose_match(items.titles[index], catalogue, candidates, method)


def _is_main_name(catalogue: ItemTable, rows: list[int], items: ItemTable, index: int) -> bool:
    """Return whether the items at `rows` have the main name of the item at `index`."""
    main_key = items.parse_titles(index)[0].main_key
    return all(catalogue.parse_titles(row)[0].main_key == main_key for row in rows)


def _choose_match(
    title: str, catalogue: ItemTable, candidates: list[int], method: MatchMethod
) -> Match:
    """Return a match by `method` if there is one candidate, or one that is spelt as `title` is."""
    if not candidates:
        return Match(None, MatchMethod.NOT_FOUND)
    verbatim = [row for row in candidates if catalogue.titles[row] == title]
    ids = tuple(catalogue.ids[row] for row in (verbatim if len(verbatim) == 1 else candidates))
    if len(ids) == 1 and method != MatchMethod.AMBIGUOUS:
        return Match(ids[0], method)
    return Match(None, MatchMethod.AMBIGUOUS, ids)
