"""The server's settings, with validation that rejects an unsafe network exposure."""

import ipaddress
import re
from dataclasses import dataclass, field

from kithrec.errors import KithrecError

TOKEN_VARIABLE = "KITHREC_TOKEN"
MIN_TOKEN_LENGTH = 16


def parse_host_name(authority: str) -> str:
    """Return `authority` in lower case, without its scheme and port."""
    name = authority.rpartition("://")[2].rstrip("/").lower()
    return name if name.count(":") > 1 and "]" not in name else re.sub(r":\d+$", "", name)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Settings:
    model_path: str
    host: str = "127.0.0.1"
    port: int = 8000
    token: str | None = field(default=None, repr=False)
    #: Names to accept in the Host header besides loopback names, such as a proxy's public name.
    allowed_hosts: tuple[str, ...] = ()
    #: None enables user search only if `is_private`.
    people_search: bool | None = None
    own_model: str | None = None
    store: str | None = field(default=None, repr=False)
    fold_every: float = 30.0
    #: Whether this server runs the trainer, and after how many days that deletes an event.
    train: bool = True
    retention: float | None = None
    #: After how many days the trainer deletes a recorded request. None is its default.
    request_retention: float | None = None
    rooms: bool = True
    #: Whether the store holds the demo's traffic, which the dashboard then labels as synthetic.
    is_synthetic: bool = False
    #: The directory of the model copy that all worker processes memory-map.
    shared_directory: str | None = None

    def __post_init__(self) -> None:
        if self.token is not None and len(self.token) < MIN_TOKEN_LENGTH:
            raise KithrecError(f"{TOKEN_VARIABLE} must have {MIN_TOKEN_LENGTH} characters or more.")
        if self.token is None and not self.is_private:
            raise KithrecError(
                f"Serving beyond this machine needs a token: set {TOKEN_VARIABLE}. "
                "Any client that can request lists can infer users' preferences."
            )
        for name in ("retention", "request_retention"):
            if getattr(self, name) is not None and not (self.store and self.train):
                raise KithrecError(f"`{name}` needs a `store`, and a server that runs the trainer.")
        if not 0 <= self.port <= 65535:
            raise KithrecError(f"Expected `port` from 0 to 65535, got {self.port}.")

    @property
    def address(self) -> str:
        return (
            f"http://[{self.host}]:{self.port}"
            if ":" in self.host
            else f"http://{self.host}:{self.port}"
        )

    @property
    def is_private(self) -> bool:
        return all(is_loopback(parse_host_name(name)) for name in (self.host, *self.allowed_hosts))

    @property
    def is_user_search_enabled(self) -> bool:
        return self.is_private if self.people_search is None else self.people_search

    def is_valid_host(self, authority: str) -> bool:
        """Check a Host header. A public server without `allowed_hosts` relies on its token."""
        accepts_any_host = not is_loopback(self.host) and not self.allowed_hosts
        return (
            accepts_any_host
            or is_loopback(parse_host_name(authority))
            or self.is_allowed_host(authority)
        )

    def is_allowed_host(self, authority: str) -> bool:
        return parse_host_name(authority) in map(parse_host_name, self.allowed_hosts)
