"""Writes a file that the user named."""

import sys
from pathlib import Path

from bidscore.errors import BidscoreError
from bidscore.inputs.paths import STANDARD_INPUT
from bidscore.store.files import write_atomically
from bidscore.write_errors import writing_to


def check_output(path: Path | None) -> None:
    if path and path.is_dir():
        raise BidscoreError(f"--output {path} is a folder: name a file")


def write_output(path: Path | None, text: str) -> None:
    """An earlier file is replaced only by a whole one. None and - are standard output."""
    check_output(path)
    if path is None or path == STANDARD_INPUT:
        sys.stdout.write(text)
    elif path.exists() and not path.is_file():
        with writing_to(path):
            path.write_text(text, encoding="utf-8")
    else:
        write_atomically(path.resolve(), text.encode())
