"""Reading an XML document that lists records, such as a MyAnimeList export, as a table."""

from collections import Counter
from xml.etree import ElementTree

import polars as pl

from kithrec.errors import KithrecError
from kithrec.io import limits


def read_xml_records(text: str, file_name: str) -> pl.DataFrame:
    """Return one row per record, with a text column for each of its attributes and children.

    The records are the root's children with the most frequent tag. A tie goes to the later tag,
    because a summary element precedes the records.
    """
    if "<!ENTITY" in text:
        raise KithrecError(f"{file_name} declares XML entities, which are not supported.")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise KithrecError(f"{file_name} is not well-formed XML: {error}.") from None
    tag_counts = Counter(child.tag for child in reversed(root))
    record_tag = max(tag_counts, key=tag_counts.__getitem__, default=None)
    records = [
        record.attrib | {field.tag.rpartition("}")[2]: field.text or "" for field in record}
        for record in root
        if record.tag == record_tag
    ]
    column_names = dict.fromkeys(name for record in records for name in record)
    limits.check_cells(file_name, len(records), len(column_names))
    return pl.DataFrame(records, dict.fromkeys(column_names, pl.String))
