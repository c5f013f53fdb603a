"""Interpretation of the rating and kind columns of event tables.

Afterwards each row has a `rating`, or a `kind` and optionally a `count`. A row with neither is a
like.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from kithrec.data.ingest_config import DataOptions, IngestConfig
from kithrec.data.scale import Scale
from kithrec.errors import KithrecError, format_examples
from kithrec.ingest.scale_inference import RatingValues
from kithrec.io.cells import BOOLEANS
from kithrec.io.kinds import DEFAULT_KIND_MEANINGS, Meaning
from kithrec.io.schemas import COUNT_NAMES, RATING_NAMES, normalise_name
from kithrec.io.table import Table

MAX_KINDS = 200
_RATING = pl.col("rating")


def resolve_kinds(
    tables: Sequence[Table], options: DataOptions, reading: IngestConfig
) -> IngestConfig:
    """Return `reading` with a meaning for each kind in `tables`, and normalise their names.

    Raises:
        KithrecError: If a kind has no meaning, or there are more than `MAX_KINDS`.
    """
    meanings = {**reading.kinds, **options.meanings}
    kind_tables = [table for table in tables if "kind" in table.rows.columns]
    if options.kinds and tables and not kind_tables and not reading.kinds:
        raise KithrecError(
            "`kinds` requires a kind column. Select it with `columns={'kind': 'NAME'}`."
        )
    observed_kinds = set(reading.kinds)
    for table in kind_tables:
        names = {
            name: normalise_name(name) for name in table.rows["kind"].drop_nulls().unique().sort()
        }
        if unknown := [
            name for name, key in names.items() if key not in meanings | DEFAULT_KIND_MEANINGS
        ]:
            raise KithrecError(
                f"{table.name}: what does the kind {format_examples(unknown, 8)} mean? Map each "
                f"one, as in "
                f"`kinds={_suggest_meanings(unknown)}`. The meanings are like, dislike, seen "
                "(consumed, with no opinion), interest (a weak signal), rating and remove. If "
                f"{table.column_names.get('kind', 'that column')!r} does not hold kinds of event, "
                "pass `columns={'kind': ''}`."
            )
        meanings = {
            key: DEFAULT_KIND_MEANINGS.get(key, Meaning.LIKE) for key in names.values()
        } | meanings
        observed_kinds |= set(names.values())
        table.rows = table.rows.with_columns(pl.col("kind").replace(names))
    if tables and (unused_kinds := sorted(options.meanings.keys() - observed_kinds)):
        tables[0].add_note(
            f"no row has the kind {format_examples(unused_kinds)}, which `kinds` names."
        )
    if len(meanings) > MAX_KINDS:
        raise KithrecError(f"There are more than the limit of {MAX_KINDS} kinds of event.")
    for table in kind_tables:
        _clear_non_rating_values(table, meanings)
    return replace(reading, kinds=meanings)


def _suggest_meanings(names: list[str]) -> dict[str, str]:
    """Return an example of the `kinds` option for the unknown kind `names`."""
    if all(name.casefold() in BOOLEANS for name in names):
        return {name: "like" if BOOLEANS[name.casefold()] else "remove" for name in names}
    return {names[0][:60]: "interest"}


def _clear_non_rating_values(table: Table, meanings: dict[str, Meaning]) -> None:
    """Clear the rating column for kinds that are not ratings, such as views.

    If some kind means `rating`, only that kind has ratings. Otherwise likes and seen events can
    too.
    """
    if "rating" not in table.rows.columns:
        return
    rating_kinds = {Meaning.RATING}
    if Meaning.RATING not in meanings.values():
        rating_kinds |= {Meaning.LIKE, Meaning.SEEN}
    non_rating_kinds = [name for name, meaning in meanings.items() if meaning not in rating_kinds]
    is_non_rating = pl.col("kind").is_in(non_rating_kinds).fill_null(False)
    if (dropped := table.rows.filter(is_non_rating & (_RATING != 0))).height:
        kinds = format_examples(dropped["kind"].unique().sort())
        table.add_note(f"did not use the numbers on {dropped.height:,} row(s) of the kind {kinds}.")
    table.rows = table.rows.with_columns(pl.when(~is_non_rating).then(_RATING))


def collect_rating_values(tables: Sequence[Table], unrated: float | None) -> RatingValues:
    """Return the values of the rating columns of `tables`, except those equal to `unrated`."""
    rated_tables = [table for table in tables if "rating" in table.rows.columns]
    frames = [
        table.rows.select(owner=pl.col("^(user|group)$"), rating="rating") for table in rated_tables
    ]
    rows = pl.concat([pl.DataFrame(schema={"owner": pl.String, "rating": pl.Float64}), *frames])
    has_rating = rows["rating"].is_not_null() & rows["rating"].ne_missing(unrated)
    rows = rows if has_rating.all() else rows.filter(has_rating)
    column_name = rated_tables[0].column_names.get("rating", "") if rated_tables else ""
    return RatingValues(
        rows["rating"].to_numpy(), rows["owner"], column_name, (rated_tables or tables)[0].name
    )


def infer_scale(
    tables: Sequence[Table], options: DataOptions, reading: IngestConfig
) -> tuple[Scale, IngestConfig]:
    """Return one scale for `tables`, and `reading` updated. Rescale the tables in place."""
    if len(tables) > 1 and options.scale is None:
        _rescale_to_common_scale(tables, options)
    for table in tables:
        if table.scale and options.scale:
            rescale_ratings(table, Scale("ratings", *table.scale), Scale("ratings", *options.scale))
    declared_scale = next(
        (table.scale for table in tables if table.scale and "rating" in table.rows), None
    )
    numbers = collect_rating_values(tables, options.unrated_value)
    declared_scale = None if options.feedback not in (None, "ratings") else declared_scale
    scale = numbers.infer_scale(replace(options, scale=options.scale or declared_scale))
    if ambiguity := numbers.describe_ambiguity(scale):
        tables[0].add_note(f"{ambiguity}.")
    zero_count = int((numbers.values == 0).sum())
    if zero_count and scale.low == 0 and scale.high > 1 and options.zero is None:
        tables[0].add_note(f"{zero_count:,} rating(s) of 0 count as the lowest rating. See `zero`.")
    if scale.feedback != "implicit":
        return scale, reading
    constant = float(numbers.values[0]) if len(numbers.values) else None
    return scale, replace(
        reading, constant=constant, ignores_ratings=options.feedback == "implicit"
    )


def _rescale_to_common_scale(tables: Sequence[Table], options: DataOptions) -> None:
    """Rescale tables to the widest scale, unless their maximum is more than half of it."""
    scales = {}
    for index, table in enumerate(tables):
        numbers = collect_rating_values([table], options.unrated_value)
        if len(numbers.values):
            # A constant column is implicit feedback only if the other tables are too.
            is_constant = numbers.values.min() == numbers.values.max() and not table.scale
            if not is_constant:
                scales[index] = numbers.infer_scale(replace(options, scale=table.scale))
    if len({scale.feedback for scale in scales.values()}) > 1:
        descriptions = (
            f"{tables[index].name} holds {scale.feedback}" for index, scale in scales.items()
        )
        raise KithrecError(f"The files cannot be read together: {', '.join(descriptions)}.")
    if not scales or next(iter(scales.values())).feedback != "ratings":
        return
    target_scale = max(scales.values(), key=lambda scale: (scale.high, -scale.low))
    for index, scale in scales.items():
        table = tables[index]
        if table.scale or 2 * scale.high <= target_scale.high:
            rescale_ratings(table, scale, target_scale)


def rescale_ratings(table: Table, scale: Scale, target_scale: Scale) -> None:
    """Map the ratings of `table` linearly from `scale` to `target_scale`, in place."""
    has_declared_scale, table.scale = table.scale is not None, (target_scale.low, target_scale.high)
    if (scale.low, scale.high) != table.scale and "rating" in table.rows.columns:
        fraction = ((_RATING - scale.low) / (scale.high - scale.low)).clip(0, 1)
        rescaled = target_scale.low + (target_scale.high - target_scale.low) * fraction
        table.rows = table.rows.with_columns(
            rating=pl.when(_RATING.ne_missing(scale.unrated)).then(rescaled)
        )
        if table.site is None or not has_declared_scale:
            table.add_note(
                f"its ratings from {scale.low:g} to {scale.high:g} are moved onto "
                f"{target_scale.low:g} to {target_scale.high:g}."
            )


def update_scale(
    tables: Sequence[Table], options: DataOptions, scale: Scale, reading: IngestConfig
) -> Scale:
    """Return the model's `scale` with `options` applied, and validate `tables` against it."""
    if options.feedback not in (None, "implicit", scale.feedback):
        raise KithrecError(
            f"The model holds {scale.feedback}, not {options.feedback}. Fit again on all the data."
        )
    if scale.feedback != "ratings" and (options.scale or options.get_thresholds()):
        raise KithrecError("The model was fitted without ratings, so it has no scale to change.")
    if options.zero is not None or options.unrated is not None:
        scale = replace(scale, unrated=options.unrated_value)
    low, high = options.scale or (scale.low, scale.high)
    scale = replace(scale, low=float(low), high=float(high), **options.get_thresholds())
    for table in tables:
        if table.scale and scale.feedback == "ratings":
            rescale_ratings(table, replace(scale, low=table.scale[0], high=table.scale[1]), scale)
        numbers = collect_rating_values([table], scale.unrated)
        if len(numbers.values) and options.feedback != "implicit" and not reading.ignores_ratings:
            _check_update_values(table, numbers, scale, reading, options)
    return scale


def _check_update_values(
    table: Table, numbers: RatingValues, scale: Scale, reading: IngestConfig, options: DataOptions
) -> None:
    """Raise if the values in `table` are incompatible with the model's `scale`."""
    column_name, values = normalise_name(numbers.column_name), numbers.values
    is_same_column = numbers.column_name == reading.tables.get(
        "ratings", table.inferred_schema
    ).columns.get("rating")
    model_description = f"The model holds {scale.describe()}."
    if scale.feedback == "implicit":
        expected_constant = reading.constant or (1 if column_name not in RATING_NAMES else np.nan)
        if column_name not in COUNT_NAMES and (values != expected_constant).any():
            raise KithrecError(
                f"{table.name} has ratings, and the model was fitted without ratings. "
                "Fit again on all the data, or pass `feedback='implicit'` to ignore them."
            )
    conflicting_names = COUNT_NAMES if scale.feedback == "ratings" else RATING_NAMES
    is_explicit = options.feedback is not None or "rating" in options.columns
    if (
        scale.feedback != "implicit"
        and column_name in conflicting_names
        and not (is_same_column or is_explicit)
    ):
        raise KithrecError(
            f"{table.name}: {numbers.column_name!r} does not look like {scale.feedback}. "
            f"{model_description} Pass `feedback={scale.feedback!r}` if it is, or "
            "`feedback='implicit'` to ignore its values."
        )
    if scale.feedback == "ratings":
        is_outlier = (table.rows["rating"].is_between(scale.low, scale.high).not_()).fill_null(
            False
        )
        is_outlier &= table.rows["rating"].ne_missing(scale.unrated)
        if options.skip_bad_rows:
            table.drop_rows(is_outlier, "rating(s) outside the scale")
        elif is_outlier.sum() > max(0, len(values) // 100):
            raise KithrecError(
                f"{table.format_location(table.rows.filter(is_outlier)['line'][0])}: "
                f"{is_outlier.sum():,} rating(s) lie outside the scale, from {values.min():g} to "
                f"{values.max():g}. "
                f"{model_description} Correct them, pass `skip_bad_rows=True`, or change the "
                "scale with `scale=(LOW, HIGH)`."
            )


def apply_scale(table: Table, scale: Scale, ignores_ratings: bool) -> None:
    """Turn the rating column of `table` into ratings, counts or kinds, as `scale` requires."""
    if "rating" not in table.rows.columns:
        return
    if scale.unrated is not None:
        table.rows = table.rows.with_columns(_RATING.replace(scale.unrated, None))
    is_count_column = normalise_name(table.column_names.get("rating", "")) in COUNT_NAMES
    if ignores_ratings or (scale.feedback == "implicit" and not is_count_column):
        table.rows = table.rows.drop("rating")
    elif scale.feedback == "ratings":
        _add_outlier_note(table, scale)
    elif scale.feedback == "signs":
        kind = pl.col("kind") if "kind" in table.rows.columns else pl.lit(None, pl.String)
        negative = pl.when(_RATING < 0).then(pl.lit(":dislike"))
        signed = negative.when(_RATING == 0).then(pl.lit(":seen")).otherwise(kind)
        table.rows = table.rows.with_columns(kind=signed, count=pl.when(_RATING > 0).then(_RATING))
        table.rows = table.rows.drop("rating")
    else:
        table.drop_rows(_RATING <= 0, "row(s) with a count of zero or less")
        table.rows = table.rows.rename({"rating": "count"})


def _add_outlier_note(table: Table, scale: Scale) -> None:
    outliers = table.rows.filter(~_RATING.is_between(scale.low, scale.high))
    if outliers.height:
        examples = (
            f"{value:g} at {table.unit} {line}"
            for value, line in outliers.head(3).select("rating", "line").rows()
        )
        table.add_note(
            f"{outliers.height:,} rating(s) lie outside {scale.low:g} to {scale.high:g}, such as "
            f"{', '.join(examples)}, and count as the nearer end. `scale` sets another scale."
        )
