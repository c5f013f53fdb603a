"""Parse database addresses: SQLite paths, and libpq connection strings in both syntaxes."""

import re
from typing import Any

from kithrec.errors import KithrecError, require_extra

#: The timeout of a lock wait, and of an unacknowledged TCP segment.
TIMEOUT_SECONDS = 10
_DEFAULT_PARAMETERS = {"connect_timeout": 3, "tcp_user_timeout": 1000 * TIMEOUT_SECONDS}
_URI_PREFIX = re.compile(r"(?:postgres|postgresql|postgresql\+psycopg)://")
_KEYWORD = re.compile(r"(?:^|\s)(?:host|hostaddr|port|dbname|user|password|service)\s*=")
#: libpq would parse the rest of a password after a raw `@` or `/` as the host or the database.
_UNESCAPED_PASSWORD = re.compile(r"[^/@]*[/@][^?]*@")


def parse_postgres_address(address: str) -> dict[str, Any] | None:
    """Return the keyword arguments of `psycopg.connect`, or None if `address` is a file path.

    Error messages never quote `address`, which may contain a password.
    """
    if prefix := _URI_PREFIX.match(address):
        address = "postgresql://" + address[prefix.end() :]
    elif not _KEYWORD.search(address):
        if scheme := re.search(r"[\w+]*://", address):
            raise KithrecError(
                f"A database address is a file path or a postgresql:// URI, not {scheme[0]}."
            )
        return None
    require_extra("postgres", "psycopg")
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    syntax_error = KithrecError(
        "Invalid PostgreSQL address. Write postgresql://USER:PASSWORD@HOST/NAME, with special "
        "characters percent-encoded, or libpq's `host=HOST dbname=NAME user=USER`."
    )
    try:
        parameters = conninfo_to_dict(address)
    except ProgrammingError, UnicodeError:
        raise syntax_error from None
    has_numeric_ports = re.fullmatch(r"[\d,]*", str(parameters.get("port", "")))
    if not has_numeric_ports or (prefix and _UNESCAPED_PASSWORD.match(address.partition("://")[2])):
        raise syntax_error
    # Prepared statements fail behind a transaction pooler, such as PgBouncer before 1.21.
    return _DEFAULT_PARAMETERS | parameters | {"prepare_threshold": None}


def format_postgres_address(parameters: dict[str, Any]) -> str:
    """Return a display name with only the user, host, port and database of `parameters`."""
    user = f"{parameters['user']}@" if "user" in parameters else ""
    port = f":{parameters['port']}" if parameters.get("port", "").strip(",") else ""
    return f"postgresql://{user}{parameters.get('host', '')}{port}/{parameters.get('dbname', '')}"
