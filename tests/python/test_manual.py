"""The manual's examples run, print what it shows, and its links lead somewhere.

A page's `sh`, `sql` and `python` blocks run in order, in a folder of their own. SQL goes to
`tarsia sql db`, and an `output` block is what the block before it printed. `sh no_run` marks
commands that build or test Tarsia itself.
"""

import contextlib
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Benchmarks and clusters take too long to start here.
NOT_RUN = {"performance.md", "distributed.md"}
BLOCK = re.compile(r"^```([^\n]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHELL = """
set -euo pipefail
tarsia() { "$PYTHON" -m tarsia "$@"; }
cargo() { [ "${*:1:4}" = "run --bin tarsia --" ] && tarsia "${@:5}"; }
"""


def run_shell(script, stdin=""):
    done = subprocess.run(
        ["bash", "-c", SHELL + script],
        input=stdin,
        env={**os.environ, "PYTHON": sys.executable},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, f"{script}\n{stdin}\n{done.stderr}"
    return done.stdout


def run_python(code, names):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, names)
    return printed.getvalue()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name not in NOT_RUN], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    names, printed = {}, None
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        match language:
            case "sh":
                printed = run_shell(code)
            case "sql":
                printed = run_shell("tarsia sql db", code)
            case "python":
                printed = run_python(code, names)
            case "output":
                assert printed == code
            case _:
                assert language in ("text", "rust", "sh no_run")


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def links(page):
    for target in re.findall(r"\]\((?!https://)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "format-spec.md"], ids=lambda p: p.name
)
def test_links(page):
    for target, anchor in links(page):
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    listed = {target for target, _ in links(PAGES[0])}
    assert {page.resolve() for page in PAGES[1:]} <= listed
