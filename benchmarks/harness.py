"""Starts servers on loopback, pinned to one core, and drives them with wrk from another."""

import json
import os
import platform
import re
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

WORK = Path(".bench")


@dataclass(frozen=True)
class Running:
    port: int
    pid: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def megabytes(self) -> tuple[float, float]:
        """Private memory, and the resident part of mapped files: tables and libraries, which workers share."""
        fields = dict(line.split(":", 1) for line in Path(f"/proc/{self.pid}/status").read_text().splitlines())
        private, mapped = (int(fields[name].split()[0]) * 1024 / 1e6 for name in ("RssAnon", "RssFile"))
        return private, mapped


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    name = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"


def take_client_core() -> int:
    """Move this process to the last usable core, and return the first, for servers."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2 or not shutil.which("wrk"):
        raise SystemExit("this benchmark needs two cores and wrk (apt-get install wrk)")
    os.sched_setaffinity(0, cores[-1:])
    return cores[0]


def bidscore(store: Path, *flags: str) -> list[str]:
    return ["-m", "bidscore", "serve", "--artifacts", str(store), "--drain-seconds", "0", *flags]


@contextmanager
def started(
    arguments: Sequence[str], core: int | None = None, ready: bytes | None = b"GET /readyz"
) -> Iterator[Running]:
    """Run Python with these arguments and a free --port, until `ready` gets 200, or with None until it listens."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    pinned = [] if core is None else ["taskset", "-c", str(core)]
    WORK.mkdir(exist_ok=True)
    with (WORK / "servers.log").open("a") as log:
        command = [*pinned, sys.executable, *arguments, "--port", str(port)]
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
    try:
        deadline = time.monotonic() + 120
        while not _answers(port, ready):
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"{' '.join(arguments)} did not start: see {WORK / 'servers.log'}")
            time.sleep(0.1)
        yield Running(port, process.pid)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(20)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def run_command(*arguments: object) -> tuple[float, float, Any]:
    """A bidscore command's seconds, its peak resident memory in GB, and its JSON."""
    start, command = time.perf_counter(), [sys.executable, "-m", "bidscore", *map(str, arguments), "--json"]
    # A child starts with its parent's peak, so the command's own is read from /proc while it runs.
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL) as process,
    ):
        peak = 0
        while process.poll() is None:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = int(found[1]) if found else peak
            time.sleep(0.05)
        if process.returncode:
            raise SystemExit(f"failed: {' '.join(command)}")
        output.seek(0)
        return time.perf_counter() - start, peak * 1024 / 1e9, json.load(output)


def start_wrk(
    url: str, path: Path, seconds: int, connections: int, *, whole_requests: bool = False
) -> subprocess.Popen[bytes]:
    """Post the body in `path` again and again; or send the whole requests in it, as post.lua describes."""
    script = Path(__file__).with_name("post.lua")
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", str(script), url]
    return subprocess.Popen(
        [*command, "--", "requests" if whole_requests else "body", str(path)], stdout=subprocess.PIPE
    )


def wrk_result(process: subprocess.Popen[bytes]) -> dict[str, float]:
    """`rate` counts only the 200s."""
    return json.loads(process.communicate()[0].splitlines()[-1])


def spread(values: Sequence[float], form: str = ",.0f") -> str:
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """Of rounds that ran back to back."""
    return spread([a / b for a, b in zip(ours, theirs, strict=True)], ".2f")


def _answers(port: int, request: bytes | None) -> bool:
    head = b"%b HTTP/1.1\r\nHost: bench\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 5) as connection:
        if request is None:
            return True
        line, _, body = request.partition(b"\n")
        connection.sendall(head % (line, len(body)) + body)
        return connection.recv(12).endswith(b"200")
    return False
