"""Flattening of nested JSON and Parquet columns into columns of text."""

import polars as pl

#: An object column is flattened into at most this many columns, those with the most values.
MAX_FLATTENED_FIELDS = 20


def flatten_list(column: pl.Series) -> pl.Series | None:
    """Return `column` with scalars or flat lists as cells, or None if that is not possible.

    Lists of lists are concatenated, and a list of objects is reduced to their `name` fields.
    """
    if isinstance(column.dtype, pl.Array):
        column = column.arr.to_list()
    while isinstance(column.dtype, pl.List) and (inner := column.dtype.inner).is_nested():
        if not isinstance(inner, pl.Struct):
            column = column.list.eval(pl.element().explode().drop_nulls())
        elif "name" in inner.to_schema():
            column = column.list.eval(pl.element().struct.field("name"))
        else:
            return None
    return column


def flatten_column(name: str, column: pl.Series) -> tuple[dict[str, pl.Series], list[str]]:
    """Return the flat columns that `column` holds, by dotted name, and the names left out."""
    if not isinstance(column.dtype, pl.Struct):
        flat = flatten_list(column)
        return ({}, [name]) if flat is None else ({name: flat}, [])
    columns: dict[str, pl.Series] = {}
    omitted: list[str] = []
    for field in column.struct.unnest():
        field_columns, omitted_fields = flatten_column(f"{name}.{field.name}", field)
        columns |= field_columns
        omitted += omitted_fields
    names = sorted(columns, key=lambda key: (-columns[key].count(), key))
    retained = {key: columns[key] for key in names[:MAX_FLATTENED_FIELDS]}
    return retained, omitted + names[MAX_FLATTENED_FIELDS:]
