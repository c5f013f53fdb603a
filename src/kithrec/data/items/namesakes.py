"""Disambiguation of items that have the same title."""

from kithrec.data.dataset import Dataset

#: The columns that may distinguish items with the same title, in order of preference.
DISTINGUISHING_COLUMNS = ("year", "author", "category")
MAX_DETAIL_LENGTH = 60


def describe_namesake(data: Dataset, item_id: str) -> str | None:
    """Return text that distinguishes `item_id` from the other items with its title.

    It is the value of the first of `DISTINGUISHING_COLUMNS` that none of them shares, or else
    the id. The result is None if `item_id` is unknown or its title is unique.
    """
    catalogue, index = data.catalogue, data.items.get_index(item_id)
    if index < 0 or catalogue.titles is None or (title := catalogue.titles[index]) is None:
        return None
    namesakes = catalogue.title_index.find_items(title)
    if len(namesakes) < 2:
        return None
    for name in filter(None, map(catalogue.find_column, DISTINGUISHING_COLUMNS)):
        details = {
            item: (catalogue.columns[name][item] or "").replace("|", ", ")[:MAX_DETAIL_LENGTH]
            for item in {index, *namesakes}
        }
        if (detail := details.pop(index)) and detail not in details.values():
            return detail
    return f"id {item_id}"
