"""A throwaway PostgreSQL server, and a store of its own in it for each test."""

import contextlib
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
import sqlalchemy as sa

# PostgreSQL refuses to run as root.
USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


def programs():
    """The folder of `initdb` and `postgres`."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No PostgreSQL here. Run `make postgres`.")
    return Path(found).resolve().parent


def connect(url):
    import psycopg

    return psycopg.connect(url.replace("+psycopg", "", 1), autocommit=True, connect_timeout=10)


@contextlib.contextmanager
def scratch_schema(server):
    """The URL of an empty schema, which is far quicker to make than a database."""
    name = f"test_{secrets.token_hex(6)}"
    with connect(server) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
    url = sa.make_url(server).update_query_dict(
        {"options": f"-csearch_path={name}", "application_name": name}
    )
    yield url.render_as_string(hide_password=False)
    with connect(server) as connection:
        mine = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s"
        connection.execute(mine, [name])
        connection.execute(f"DROP SCHEMA {name} CASCADE")


@contextlib.contextmanager
def pgbouncer(server):
    """The URL of a PgBouncer in transaction mode, before an empty schema.

    Its few sessions take turns and forget prepared statements after each transaction.
    """
    if not (program := shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No PgBouncer here. Run `make pgbouncer`.")
    version = re.search(r"(\d+)\.(\d+)", subprocess.check_output([program, "--version"], text=True))
    with scratch_schema(server) as direct, tempfile.TemporaryDirectory(prefix="outlast-pgbouncer-") as name:
        url, folder, port = sa.make_url(direct), Path(name), _free_port()
        lines = [
            "[databases]",
            f"store = host={url.host} port={url.port or 5432} dbname={url.database} "
            f"connect_query='SET search_path = {url.query['application_name']}'",
            "[pgbouncer]",
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =",
            "auth_type = scram-sha-256\nauth_file = users",
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1",
            "server_reset_query = DEALLOCATE ALL\nserver_reset_query_always = 1",
            # Before 1.21 there is no such setting, and no support for them.
            "max_prepared_statements = 0" * (tuple(map(int, version.groups())) >= (1, 21)),
        ]
        (folder / "settings.ini").write_text("\n".join(lines))
        (folder / "users").write_text(f'"{url.username}" "{url.password}"\n')
        if USER:
            os.chown(folder, USER["user"], USER["group"])
        pooled = url.set(host="127.0.0.1", port=port, database="store", query={}).render_as_string(False)
        with (folder / "log").open("wb") as log:
            process = subprocess.Popen([program, "settings.ini"], cwd=folder, stderr=log, **USER)
        try:
            _wait_for(pooled, process, folder / "log")
            yield pooled
        finally:
            process.kill()
            process.wait()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _wait_for(url, process, log):
    import psycopg

    while True:
        assert process.poll() is None, log.read_text(errors="replace")
        with contextlib.suppress(psycopg.OperationalError), connect(url):
            return
        time.sleep(0.05)


class Cluster:
    """Use it in a `with` block. It keeps its port and its data over a restart."""

    def __enter__(self):
        self._programs, self._process = programs(), None
        # Pytest's own temporary folders are closed to other users.
        self._folder = Path(tempfile.mkdtemp(prefix="outlast-postgres-"))
        self.password = secrets.token_hex(12)
        (self._folder / "password").write_text(self.password)
        for path in (self._folder, self._folder / "password") if USER else ():
            os.chown(path, USER["user"], USER["group"])
        self._port = _free_port()
        self.url = f"postgresql://outlast:{self.password}@127.0.0.1:{self._port}/postgres"
        options = ("-U", "outlast", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale")
        assert self._run("initdb", "--no-sync", *options).wait() == 0, self.log
        self.start()
        return self

    def __exit__(self, *_):
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    @property
    def log(self):
        return (self._folder / "log").read_text(errors="replace")

    def start(self):
        # No test cuts the power, and the kernel keeps what a crashed server wrote.
        self._process = self._run("postgres", "-F", "-h", "127.0.0.1", "-p", str(self._port), "-k", "")
        _wait_for(self.url, self._process, self._folder / "log")

    def stop(self, *, crash=False):
        """After a crash there is no checkpoint, and the next start replays the log."""
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        try:
            self._process.wait(3)
        except subprocess.TimeoutExpired:
            # An orderly stop waits for each client to read its farewell, which a frozen one never does.
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def _run(self, program, *arguments):
        with (self._folder / "log").open("ab") as log:
            command = [self._programs / program, "-D", "data", *arguments]
            return subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log, **USER)
