"""Finding the items that several members' files list under different ids."""

from collections.abc import Collection, Mapping

from kithrec.data.items.titles import Title
from kithrec.ingest.matching.item_table import ItemTable, is_same_author, is_same_volume
from kithrec.ingest.matching.matcher import APPROXIMATE_METHODS, Match, MatchMethod

_OVERRIDABLE_METHODS = (MatchMethod.NOT_FOUND, *APPROXIMATE_METHODS)


def unify_duplicates(
    items: ItemTable, matches: Mapping[str, Match], member_ids: Collection[str]
) -> tuple[dict[str, Match], dict[str, str]]:
    """Give the duplicates among `member_ids` one match, or else one id.

    An exact duplicate in a member's file is better evidence than an approximate match in the
    catalogue, so it replaces such a match.

    Returns:
        The revised `matches`, and the shared id of each duplicate that has no match. An id that
        is a title is preferred, so that it survives the arrival of another site's export.
    """
    revised_matches, shared_ids = dict(matches), dict[str, str]()
    for cluster in _cluster_duplicates(items, matches, member_ids):
        first, *others = cluster
        followers = [i for i in others if matches[items.ids[i]].method in _OVERRIDABLE_METHODS]
        match = matches[items.ids[first]]
        revised_matches |= {items.ids[index]: match for index in followers}
        if match.item is None:
            indices = [first, *followers]
            shared = min(indices, key=lambda i: (items.ids[i] != items.titles[i], items.ids[i]))
            shared_ids |= {items.ids[i]: items.ids[shared] for i in indices if i != shared}
    return revised_matches, shared_ids


def _cluster_duplicates(
    items: ItemTable, matches: Mapping[str, Match], member_ids: Collection[str]
) -> list[list[int]]:
    """Return lists of the indices of equal items, with the best identified first in each."""
    indices = [index for index, item in enumerate(items.ids) if item in member_ids]
    titles = {index: items.parse_titles(index) for index in indices}
    indices.sort(
        key=lambda index: (
            not _has_site_id(items, index),
            not items.authors[index],
            matches[items.ids[index]].item is None,
        )
    )
    clusters: dict[int, list[int]] = {}
    first_indices_by_key: dict[str, list[int]] = {}
    for index in indices:
        keys = {key for title in titles[index] for key in (title.main_key, title.full_key)}
        keys |= set(_list_external_ids(items, index))
        candidates = {first for key in keys for first in first_indices_by_key.get(key, ())}
        equal = [first for first in candidates if _is_same_item(items, titles, first, index)]
        if len(equal) == 1:
            clusters[equal[0]].append(index)
        else:
            clusters[index] = [index]
            for key in keys:
                first_indices_by_key.setdefault(key, []).append(index)
    return list(clusters.values())


def _list_external_ids(items: ItemTable, index: int) -> list[str]:
    return [value for ids in items.external_ids.values() if (value := ids[index])]


def _has_site_id(items: ItemTable, index: int) -> bool:
    """Return whether an id tells the item from others of its title. A book's names an edition."""
    has_id = items.ids[index] != items.titles[index] or bool(_list_external_ids(items, index))
    return has_id and not items.authors[index]


def _is_same_item(
    items: ItemTable, titles: Mapping[int, list[Title]], first: int, second: int
) -> bool:
    """Return whether two items that share a title key or an external id are the same item."""
    if set(_list_external_ids(items, first)) & set(_list_external_ids(items, second)):
        return True
    first_title, second_title = titles[first][0], titles[second][0]
    if _has_site_id(items, second) or not is_same_volume(first_title, second_title):
        return False
    if items.authors[first] and items.authors[second]:
        return is_same_author(items.authors[first], items.authors[second])
    if first_title.year != second_title.year:
        return False
    # Without a year, text in brackets may be all that tells a sequel from the first film.
    return first_title.year is not None or any(
        title.full_key == other.full_key for title in titles[first] for other in titles[second]
    )
