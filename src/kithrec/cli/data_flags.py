"""Flags for the source tables and for the interpretation of their ratings."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from kithrec.cli.flags import ReadFlags, declare_flag
from kithrec.cli.request_flags import parse_pairs
from kithrec.cli.terminal import print_message
from kithrec.errors import KithrecError

if TYPE_CHECKING:
    from kithrec.data.dataset import Dataset

_DATA_PANEL, _FEEDBACK_PANEL, _SQL_PANEL = "Data", "Feedback", "SQL sources"
#: With fewer users than this, the summary suggests a background data set.
MIN_USEFUL_USER_COUNT = 50


@dataclass(frozen=True)
class FileFlags(ReadFlags):
    links: Annotated[
        Path | None, declare_flag(_DATA_PANEL, "A table of user, friend[, weight].")
    ] = None
    items: Annotated[
        Path | None, declare_flag(_DATA_PANEL, "A table of item[, title, category, attributes].")
    ] = None
    groups: Annotated[Path | None, declare_flag(_DATA_PANEL, "A table of group, user.")] = None
    group_history: Annotated[
        Path | None, declare_flag(_DATA_PANEL, "A table of group, item[, rating, time].")
    ] = None
    forget_user: Annotated[
        list[str] | None, declare_flag(_DATA_PANEL, "Erase this user; repeatable.", metavar="ID")
    ] = None
    forget_users: Annotated[Path | None, declare_flag(_DATA_PANEL, "A file of users to erase.")] = (
        None
    )
    mutual_links: Annotated[
        bool | None, declare_flag(_DATA_PANEL, "Treat links as undirected.")
    ] = None
    public_likes: Annotated[
        bool | None,
        declare_flag(_DATA_PANEL, "Likes are public, so explanations may name friends."),
    ] = None
    feedback: Annotated[
        Literal["ratings", "counts", "implicit", "signs"] | None,
        declare_flag(_FEEDBACK_PANEL, "The type of the rating column. Default: inferred."),
    ] = None
    scale: Annotated[
        tuple[float, float] | None,
        declare_flag(_FEEDBACK_PANEL, "The minimum and maximum rating.", metavar="LOW HIGH"),
    ] = None
    liked_from: Annotated[
        float | None,
        declare_flag(
            _FEEDBACK_PANEL, "The like threshold, as a fraction of the scale. Default: 0.65."
        ),
    ] = None
    disliked_to: Annotated[
        float | None,
        declare_flag(
            _FEEDBACK_PANEL, "The dislike threshold, as a fraction of the scale. Default: 0.3."
        ),
    ] = None
    zero: Annotated[
        Literal["unrated", "rating"] | None,
        declare_flag(_FEEDBACK_PANEL, "The meaning of a rating of 0."),
    ] = None
    unrated: Annotated[
        float | None, declare_flag(_FEEDBACK_PANEL, "The value of a missing rating, such as -1.")
    ] = None
    kinds: Annotated[
        list[str] | None,
        declare_flag(
            _FEEDBACK_PANEL,
            "The meaning of each event kind: skip=dislike,share=like",
            metavar="MAP",
        ),
    ] = None

    def collect_input_paths(self) -> list[Path | None]:
        return [self.links, self.items, self.groups, self.group_history, self.forget_users]

    def to_keyword_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `Dataset.load` and `update`."""
        arguments = {field.name: getattr(self, field.name) for field in fields(FileFlags)}
        users_to_erase = (*(arguments.pop("forget_user") or ()), *filter(None, [self.forget_users]))
        kinds = parse_pairs(
            [entry for text in self.kinds or () for entry in text.split(",")], "--kinds"
        )
        return (
            arguments
            | vars(self.to_read_options())
            | {"forget_users": users_to_erase, "kinds": dict(kinds)}
        )


def _declare_query_flag(table_name: str) -> Any:
    return declare_flag(_SQL_PANEL, f"A query that returns {table_name}.", metavar="SQL")


@dataclass(frozen=True)
class DataFlags(FileFlags):
    """Adds a query flag for each table. A table with a file and a query gets the rows of both."""

    ratings_query: Annotated[str | None, _declare_query_flag("rows of RATINGS")] = None
    links_query: Annotated[str | None, _declare_query_flag("links")] = None
    items_query: Annotated[str | None, _declare_query_flag("items")] = None
    groups_query: Annotated[str | None, _declare_query_flag("group members")] = None
    group_history_query: Annotated[str | None, _declare_query_flag("group events")] = None
    forget_users_query: Annotated[str | None, _declare_query_flag("users to erase")] = None
    database: Annotated[
        str | None,
        declare_flag(
            _SQL_PANEL, "The queries' database. Default: $DATABASE_URL.", metavar="URL|FILE"
        ),
    ] = None

    def collect_input_paths(self) -> list[Path | None]:
        from kithrec.io.sql import DATABASE_VARIABLE

        address = self.database or os.environ.get(DATABASE_VARIABLE, "")
        return [*super().collect_input_paths(), Path(address) if os.path.isfile(address) else None]  # noqa: PTH113

    def to_keyword_arguments(self) -> dict[str, Any]:
        arguments, queries = super().to_keyword_arguments(), self._create_queries()
        if query := queries.pop("forget_users", None):
            arguments["forget_users"] += (query,)
        for table_name in queries.keys() - {"ratings"}:
            arguments[table_name] = [*filter(None, [arguments[table_name]]), queries[table_name]]
        return arguments

    def collect_ratings(self, paths: list[Path] | None, required: bool = True) -> list[Any]:
        """Return the sources of the ratings table: `paths`, followed by `--ratings-query`."""
        sources = [*(paths or ()), *filter(None, [self._create_queries().get("ratings")])]
        if required and not sources:
            raise KithrecError("Missing argument 'RATINGS...'. Give a file or --ratings-query.")
        return sources

    def load_dataset(
        self, paths: list[Path] | None, background: BackgroundFlags | None = None
    ) -> Dataset:
        from kithrec.data.dataset import Dataset

        options = self.to_keyword_arguments() | vars(background or BackgroundFlags())
        return Dataset.load(self.collect_ratings(paths), **options)

    def _create_queries(self) -> dict[str, Any]:
        """Return a `Query` for each query flag that was given, by table name."""
        from kithrec.io.sql import Query

        queries = {
            name.removesuffix("_query"): Query(sql, self.database)
            for name, sql in vars(self).items()
            if name.endswith("_query") and sql is not None
        }
        if self.database is not None and not queries:
            raise KithrecError("--database needs a query, such as --ratings-query.")
        return queries


@dataclass(frozen=True)
class BackgroundFlags:
    background: Annotated[
        str | None,
        declare_flag(
            _DATA_PANEL, "Additional training ratings, such as movielens.", metavar="NAME|DIRECTORY"
        ),
    ] = None
    matches: Annotated[
        Path | None,
        declare_flag(_DATA_PANEL, "A file that lists title matches and accepts corrections."),
    ] = None


def print_dataset_summary(data: Dataset) -> None:
    """Print the column roles, sizes, rating scale and notes of `data` to standard error."""
    from kithrec.data.analysis.summary import describe_feedback

    for columns in data.columns:
        print_message(columns)
    print_message(
        f"{data.row_count:,} rows, {len(data.users.visible_ids):,} users, {len(data.items):,} "
        f"items and "
        f"{len(data.links.columns):,} links, read as {data.scale.describe()}. "
        f"Of the rows, {describe_feedback(data)}."
    )
    for note in data.notes:
        print_message(note)
    if data.user_count < MIN_USEFUL_USER_COUNT and data.catalogue.titles:
        print_message(
            f"With only {data.user_count} users there is little training data, and lists can "
            "contain only their items. For films, --background movielens-32m adds thousands of "
            "items and their ratings."
        )
