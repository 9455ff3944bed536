"""The README's examples run, and the manual names only what exists."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from bidscore.features.fields import FIELDS
from tests.support import run, serving, succeed, write_csv

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


def test_the_readmes_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        ("boats", domain, int(at < yes)) for domain, yes in (("a.example", 30), ("b.example", 3)) for at in range(500)
    ]
    write_csv(tmp_path / "examples.csv", "campaign,domain,converted", rows)
    (tmp_path / "rules.toml").write_text(*blocks("toml"))
    commands = [
        shlex.split(line, comments=True) for block in blocks("sh") for line in block.replace("\\\n", "").splitlines()
    ]
    commands = list(filter(None, commands))
    for program, *arguments in commands:
        if program == "make":
            assert re.search(rf"^{arguments[0]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
        elif program == "bidscore" and arguments != ["serve"]:
            succeed(*arguments)
        else:
            assert program in ("curl", ".", "bidscore")
    assert json.loads((tmp_path / "tyres.json").read_text())["BidLines"]
    assert "motordaily.example" in (tmp_path / "report.html").read_text()
    with serving(tmp_path / "artifacts", tmp_path) as server:

        def output(command):
            local = [each.replace("http://127.0.0.1:8000", server.url) for each in command]
            return subprocess.run(
                local, env=os.environ | {"no_proxy": "*"}, capture_output=True, text=True, check=True
            ).stdout

        scored, predicted = (json.loads(output(command)) for command in commands if command[0] == "curl")
        (shown,) = map(json.loads, blocks("json"))
        assert (scored["inventory"], scored["scores"][0]["campaign"]) == (
            shown["inventory"],
            shown["scores"][0]["campaign"],
        )
        assert predicted["page"] == {"key": "/demo", "known": True}
        (program,) = blocks("python")
        assert [line.split()[0] for line in output([sys.executable, "-c", program]).splitlines()] == ["tyres"] * 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_every_flag_in_the_manual_exists(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")
    groups = "train embeddings,train campaigns,train clickgraph,models prune,models remove,evaluate campaigns,rules set"
    for command in f"{groups},serve,score,export,report,inspect,simulate,seed,explain".split(","):
        run(*command.split(), "--help")
    manual = "".join(page.read_text() for page in PAGES if page.name != "benchmarks.md")
    named, real = (set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]+", text)) for text in (manual, capsys.readouterr().out))
    assert named - real <= {"--help", "--factory", "--http2", "--target", "--local-dir"}


def test_the_manual_lists_each_field_as_it_is_declared():
    rows = [
        f"| `{field.name}` | {', '.join(f'`{path}`' for path in field.paths)} | {field.expected} |"
        + (" yes |" if field.audience else " |")
        for field in FIELDS
    ]
    table = "\n".join(rows)
    assert f"|---|\n{table}\n\n" in (ROOT / "docs" / "api.md").read_text(), table
