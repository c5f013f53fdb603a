"""The implementation behind `Recommender`: it creates jobs and runs them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from kithrec.compute.blocks import Workers
from kithrec.data.dataset import Dataset
from kithrec.data.lineage import awaits_ratings
from kithrec.data.resolver import Resolver
from kithrec.data.vocabulary import UNKNOWN
from kithrec.errors import KithrecError, UnknownIdError, format_examples
from kithrec.io.cells import to_id, to_list
from kithrec.models import MODELS
from kithrec.models.base import Model
from kithrec.recommender.inputs.auxiliary import AuxiliaryModels
from kithrec.recommender.inputs.recent import RecentState
from kithrec.recommender.inputs.user_resolution import ResolvedUsers
from kithrec.recommender.lists.groups import GroupJob, GroupList
from kithrec.recommender.lists.personal import UserJob
from kithrec.recommender.lists.pipeline import Job
from kithrec.recommender.lists.user_rankings import LinkJob
from kithrec.recommender.requests import UserSpec, resolve_options
from kithrec.recommender.results import Labels, ListResult, UserListResult
from kithrec.storage.model_file import FORMAT

type RequestOptions = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Engine:
    """The state that requests read. Only kithrec's own server, CLI and evaluation use it."""

    #: The model that scores requests, including any live updates to its trends.
    model: Model[Any]
    #: Its `model` is the model as fitted.
    auxiliary: AuxiliaryModels
    recent: RecentState

    @property
    def data(self) -> Dataset:
        """The dataset as fitted, without any newer rows."""
        return self.auxiliary.model.data

    @property
    def has_link_ranker(self) -> bool:
        """Whether the link ranker is trained. It is trained on first use, in a second or two."""
        return "friend_finder" in vars(self.auxiliary)

    def create_job[JobT: Job[Any]](
        self, job_class: type[JobT], n: int, options: RequestOptions
    ) -> JobT:
        """Validate `n` and `options`, and resolve the request's names and filters."""
        resolved = resolve_options(job_class.options_class, n, options)
        resolver = Resolver(self.recent.data, resolved["strict"])
        return job_class(self.model, self.auxiliary, self.recent, resolver, int(n), resolved)

    def run_job[JobT: Job[Any], ResultT: ListResult](
        self,
        job_class: type[JobT],
        n: int,
        options: RequestOptions,
        build_result: Callable[[JobT], ResultT],
    ) -> ResultT:
        """Return `build_result(job)`, with the notes from name resolution prepended."""
        job = self.create_job(job_class, n, options)
        result = build_result(job)
        result.notes[:0] = job.resolver.notes
        return result

    def run_user_job(
        self, job_class: type[UserJob | LinkJob], user: UserSpec, n: int, options: RequestOptions
    ) -> UserListResult:
        def build_result(job: UserJob | LinkJob) -> UserListResult:
            users = ResolvedUsers.from_specs([user], job.resolver, job.recent)
            if isinstance(job, UserJob):
                job.filters.check_owners(users.names)
            return UserListResult(
                **vars(job.build_user_lists(users)), known=not users.is_unknown[0]
            )

        return self.run_job(job_class, n, options, build_result)

    def run_group_job(
        self, job_class: type[GroupJob], members: Any, group: Any, n: int, options: RequestOptions
    ) -> GroupList:
        def build_result(job: GroupJob) -> GroupList:
            return job.build_group_list(*self._resolve_group(job, members, group))

        return self.run_job(job_class, n, options, build_result)

    def stream_batch[JobT: Job[Any]](
        self,
        job_class: type[JobT],
        stream_tables: Callable[[JobT, Any, Workers], Iterator[pl.DataFrame]],
        subjects: Any,
        n: int,
        workers: Workers | None,
        options: RequestOptions,
    ) -> Iterator[pl.DataFrame]:
        """Return the tables for the users, groups or items in `subjects`, by default not strict."""
        if options.get("cursor"):
            raise KithrecError("`cursor` continues a single list. In a batch, use `offset`.")
        job = self.create_job(job_class, n, {"strict": False, **options})
        job.is_batch = True
        return stream_tables(job, subjects, workers or Workers())

    def get_members(self, group: Any, *, strict: bool = True) -> list[str]:
        """Return a known group's member ids. An error suggests similar ids only if `strict`."""
        index = Resolver(self.data, strict).resolve_id("group", self.data.groups, group)
        if index == UNKNOWN:
            raise UnknownIdError(f"Unknown group {format_examples([to_id(group)])}.")
        members = (self.data.users[user] for user in self.data.members.get_row_columns(index))
        return [name for name in members if name not in self.recent.erased]

    def _resolve_group(
        self, job: GroupJob, members: Any, group: Any
    ) -> tuple[str | None, ResolvedUsers]:
        name, resolver = None if group is None else to_id(group), job.resolver
        known_members = None
        if name is not None and (members is None or resolver.strict or name in self.data.groups):
            known_members = self.get_members(name, strict=resolver.strict)
        specs = (known_members or []) if members is None else to_list(members)
        users = ResolvedUsers.from_specs(specs, resolver, job.recent)
        if name is not None and not set(known_members or ()).intersection(users.names):
            template = (
                "Unknown group {}." if known_members is None else "Nobody here is in the group {}."
            )
            resolver.raise_or_note(
                template.format(format_examples([name])), "No history of it counts."
            )
        job.check_weights(users.names)
        job.filters.check_owners([name or "group"])
        return name, users

    def search_items(self, query: str, n: int = 10) -> pl.DataFrame:
        _, ids, titles = Labels.from_items(self.data)
        indices = self.auxiliary.item_names.search_names(to_id(query), n).tolist()
        columns = {"item": ids} if titles is None else {"item": ids, "title": titles}
        return pl.DataFrame(
            [
                pl.Series(name, [values[index] for index in indices], pl.String)
                for name, values in columns.items()
            ]
        )

    def search_users(self, query: str, n: int = 10) -> pl.DataFrame:
        erased, names = self.recent.erased, self.data.users.visible_ids
        indices = self.auxiliary.user_names.search_names(to_id(query), n + len(erased))
        matches = [names[index] for index in indices if names[index] not in erased][:n]
        return pl.DataFrame([pl.Series("user", matches, pl.String)])

    def describe_model(self) -> dict[str, Any]:
        """Return the model's configuration and the size of its data, with no personal data."""
        data = self.data
        return {
            "model": MODELS.get_name(self.model),
            "options": self.model.options.model_dump(mode="json"),
            "seed": self.model.seed,
            "format": FORMAT,
            "revision": self.model.revision,
            "default_strategy": self.model.default_strategy,
            "users": len(data.users.visible_ids),
            "items": len(data.items),
            "rows": data.row_count,
            "links": len(data.links.columns),
            "groups": len(data.groups),
            "feedback": "no ratings yet" if awaits_ratings(data) else data.scale.describe(),
            "notes": self.model.notes,
        }
