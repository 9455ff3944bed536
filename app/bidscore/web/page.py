"""Puts a page together as one file that can load nothing else and run no script but its own."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import msgspec

_DOCUMENT = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<link rel="icon" href="data:,">
<title>bidscore</title>
<style>{style}</style>
</head>
<body>
{body}
<script type="application/json" id="data">{data}</script>
<script>{script}</script>
</body>
</html>
"""


def assemble(
    package: str,
    body: str,
    scripts: Sequence[str],
    data: Any = None,
    *,
    styles: Sequence[str] = (),
    connects: bool = False,
) -> str:
    """Build one HTML document from the shared style and helpers and a page's own files.

    Args:
        package: The package that holds `body`, `scripts` and `styles`.
        body: The file with the page's markup.
        scripts: Files of JavaScript, which run in this order and share one scope.
        data: Written as JSON in the element `data`. Users' text belongs here, for the scripts to show as text.
        styles: Files of CSS that follow the shared style.
        connects: Whether the scripts may call the server that the page came from.
    """
    style = "\n".join([_read(__package__, "style.css"), *(_read(package, name) for name in styles)])
    script = "\n".join([_read(__package__, "elements.js"), *(_read(package, name) for name in scripts)])
    policy = f"default-src 'none'; img-src data:; base-uri 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
    if connects:
        policy += "; connect-src 'self'"
    return _DOCUMENT.format(
        policy=policy,
        style=style,
        body=_read(package, body),
        data=msgspec.json.encode(data).replace(b"<", b"\\u003c").decode(),  # so that no text can end the element
        script=script,
    )


def _read(package: str, name: str) -> str:
    return files(package).joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
