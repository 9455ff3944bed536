"""What every benchmark needs: a work folder, the machine's cores, and a way to time a bidscore command."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

WORK_FOLDER = Path(".bench")
_MEMORY_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class CommandResult:
    """A finished bidscore command. `peak_gb` is its resident memory at most, and `output` is its JSON."""

    seconds: float
    peak_gb: float
    output: Any


def describe_machine() -> str:
    """Name the processor, its number of cores and the Python version."""
    lines = Path("/proc/cpuinfo").read_text().splitlines() if sys.platform == "linux" else []
    model_names = (line.split(": ")[1] for line in lines if line.startswith("model name"))
    processor = next(model_names, platform.machine())
    return f"{processor}, {os.cpu_count()} cores, Python {platform.python_version()}"


def take_client_core() -> int:
    """Move this process to the last usable core, and return the first, for servers."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2 or not shutil.which("wrk"):
        raise SystemExit("this benchmark needs two cores and wrk (apt-get install wrk)")
    os.sched_setaffinity(0, cores[-1:])
    return cores[0]


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a folder inside the work folder, and delete it afterwards."""
    WORK_FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK_FOLDER) as folder:
        yield Path(folder)


def process_memory_bytes(pid: int, field: str) -> int:
    """Read one of the memory sizes in Linux's status of a process, such as `RssAnon`. An ended process gives 0."""
    match = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) * 1024 if match else 0


def run_command(*arguments: object) -> CommandResult:
    """Run `bidscore` with these arguments and `--json` in a new process, and measure it."""
    command = [sys.executable, "-m", "bidscore", *map(str, arguments), "--json"]
    start = time.perf_counter()
    with (
        tempfile.TemporaryFile() as output,
        subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL) as process,
    ):
        # getrusage would count the peak that a child inherits from its parent, so /proc is read while it runs.
        peak_bytes = 0
        while process.poll() is None:
            peak_bytes = process_memory_bytes(process.pid, "VmHWM") or peak_bytes
            time.sleep(_MEMORY_POLL_SECONDS)
        if process.returncode:
            raise SystemExit(f"failed: {' '.join(command)}")
        output.seek(0)
        return CommandResult(time.perf_counter() - start, peak_bytes / 1e9, json.load(output))
