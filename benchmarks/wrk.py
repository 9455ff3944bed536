"""Runs wrk, which sends each connection's next request as soon as the last is answered."""

import json
import subprocess
from pathlib import Path

_SCRIPT = Path(__file__).with_name("post.lua")


def start_wrk(
    url: str, path: Path, *, seconds: int, connections: int, whole_requests: bool = False
) -> subprocess.Popen[bytes]:
    """Start posting the body in `path` again and again.

    With `whole_requests`, the file holds whole HTTP requests to send in turn, each ended by a zero byte.
    """
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "-s", str(_SCRIPT)]
    script_arguments = ["requests" if whole_requests else "body", str(path)]
    return subprocess.Popen(["wrk", *options, url, "--", *script_arguments], stdout=subprocess.PIPE)


def wait_for_rate(process: subprocess.Popen[bytes]) -> float:
    """Wait for wrk to end, and give the number of successful answers a second."""
    output, _ = process.communicate()
    return json.loads(output.splitlines()[-1])["rate"]
