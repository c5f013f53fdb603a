"""The keywords of the client's list methods: the library's options, and those of scenarios."""

from collections.abc import Mapping
from typing import Any

from kithrec.recommender.requests import GroupOptions, ListOptions, PageOptions, UserOptions


class PeopleRequest(PageOptions, total=False):
    n: int
    #: A stored scenario's name, or a definition to preview.
    scenario: str | Mapping[str, Any]
    #: The variant of a previewed definition.
    variant: str


class ListRequest(PeopleRequest, ListOptions, total=False):
    pass


class UserRequest(PeopleRequest, UserOptions, total=False):
    pass


class GroupRequest(PeopleRequest, GroupOptions, total=False):
    pass
