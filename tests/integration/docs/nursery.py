"""Imports Outlast once, then forks a Python program for each JSON line of input and prints its pid.

Each child writes its exit status to a file, since the tests cannot wait for a grandchild.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import sys
from pathlib import Path

import psutil
from temporalio.service import ServiceClient

WARM = (
    "outlast.plugin",
    "outlast.client",
    "outlast.cli",
    "outlast.embedded",
    "genai_prices",
    "alembic.command",
)
LOOPBACK = ("127.0.0.1", "localhost", "::1")
DOWNLOADERS = ("uvx", "npx", "pip", "docker", "curl")


def confine(ports):
    """End the program before it reaches anything but these loopback ports and its own."""

    errors = os.dup(2)  # Pytest's capture takes over the original.

    def refuse(what):
        os.write(errors, f"A block of the docs must not reach {what}.\n".encode())
        os._exit(99)

    def check(host, port):
        if host not in LOOPBACK or not (port in ports or port in own_ports()):
            refuse(f"{host}:{port}")

    def audit(event, arguments):
        if event == "socket.connect" and isinstance(arguments[1], tuple):
            check(*arguments[1][:2])
        elif event == "socket.bind" and isinstance(arguments[1], tuple):
            # The embedded server's ports are tried here, then polled before the server listens.
            ports.append(arguments[1][1])
        elif event == "socket.getaddrinfo" and arguments[0] not in (None, *LOOPBACK):
            refuse(arguments[0])
        elif event == "subprocess.Popen" and Path(os.fsdecode(arguments[0])).name in DOWNLOADERS:
            refuse(f"the network through {arguments[0]}")

    # Temporal's client opens its sockets in Rust, where no audit hook sees them.
    connect = ServiceClient.connect

    async def checked(config):
        host, _, port = config.target_host.rpartition(":")
        check(host, int(port))
        return await connect(config)

    ServiceClient.connect = staticmethod(checked)
    sys.addaudithook(audit)


def own_ports():
    found, this = set(), psutil.Process()
    for process in (this, *this.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            found |= {connection.laddr.port for connection in process.net_connections()}
    return found


def become(job):
    os.chdir(job["cwd"])
    os.environ.clear()
    os.environ.update(job["env"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, path in ((1, job["out"]), (2, job["err"])):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), number)
    confine(job["ports"])
    sys.path[0] = job["cwd"]
    if job["argv"][0] == "-m":
        sys.argv = job["argv"][1:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        sys.argv = job["argv"]
        runpy.run_path(sys.argv[0], run_name="__main__")


def serve():
    """Returns a job in each child, and None in the nursery when its input ends."""
    for line in sys.stdin:
        job = json.loads(line)
        if os.fork():
            continue
        if not (child := os.fork()):
            os.setsid()
            return job
        print(child, flush=True)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        Path(job["status"]).write_text(f"{status}\n")
        os._exit(0)
    return None


if __name__ == "__main__":
    for name in WARM:
        importlib.import_module(name)
    gc.freeze()
    if job := serve():
        become(job)
