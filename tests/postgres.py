"""Real PostgreSQL and PgBouncer servers, on Unix sockets in a temporary directory."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.waiting import wait_until

INITDB = shutil.which("initdb") or next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
PGBOUNCER = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
OWNER = "postgres" if os.geteuid() == 0 else None  # Neither server runs as root.


class Postgres:
    def __init__(self, directory):
        self.directory = directory
        self.url = f"postgresql://app@/postgres?host={directory}"

    def run_program(self, program, *arguments, check=True):
        command = [Path(INITDB).resolve().with_name(program), "-D", "data", *arguments]
        subprocess.run(
            command, user=OWNER, cwd=self.directory, check=check, stdout=subprocess.DEVNULL
        )

    def start_process(self):
        self.run_program(
            "pg_ctl",
            "-l",
            "log",
            "-o",
            f"-k {self.directory} -h '' -c timezone=Asia/Kolkata",
            "start",
        )

    def kill_process(self):
        self.run_program("pg_ctl", "-m", "immediate", "stop", check=False)


@contextmanager
def run_postgres():
    if INITDB is None and not os.environ.get("CI"):
        pytest.skip("Install PostgreSQL to run this.")
    with tempfile.TemporaryDirectory() as directory:
        if OWNER:
            shutil.chown(directory, OWNER)
        server = Postgres(directory)
        server.run_program(
            "initdb", "--auth=trust", "--username=app", "--no-sync", "--encoding=UTF8"
        )
        server.start_process()
        try:
            yield server
        finally:
            server.kill_process()


@contextmanager
def run_pgbouncer(server):
    """Yield the URL of a transaction pooler that has one connection to `server`."""
    if PGBOUNCER is None and not os.environ.get("CI"):
        pytest.skip("Install PgBouncer to run this.")
    directory = Path(server.directory)
    (directory / "users.txt").write_text('"app" ""\n')
    (directory / "pgbouncer.ini").write_text(
        f"[databases]\npostgres = host={directory}\n[pgbouncer]\nunix_socket_dir = {directory}\n"
        "listen_port = 6432\nauth_type = trust\nauth_file = users.txt\n"
        "pool_mode = transaction\ndefault_pool_size = 1\n"
    )
    with subprocess.Popen([PGBOUNCER, "-q", "pgbouncer.ini"], user=OWNER, cwd=directory) as process:
        try:
            wait_until((directory / ".s.PGSQL.6432").exists)
            yield f"{server.url}&port=6432"
        finally:
            process.kill()
            (directory / ".s.PGSQL.6432").unlink(missing_ok=True)
