"""The manual's examples run as written, and its links resolve. `console` blocks are not run."""

import re
import shlex
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("d*s/*.md")), *ROOT.glob("panochange/*/*.md")]


def find_code_blocks(page):
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", [p for p in PAGES if find_code_blocks(p)], ids=lambda p: p.name)
def test_examples_run(page, run_cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    namespace = {}
    for language, code in find_code_blocks(page):
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.replace("\\\n", " ").strip().splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "panochange"
            run_cli(*arguments)


def test_links_resolve():
    for page in PAGES:
        for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {link}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
                slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{page.name}: {link}"


def test_every_package_is_in_the_wheel():
    import tomllib

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    directories = {path.parent.relative_to(ROOT) for path in ROOT.glob("panochange/**/*.py")}
    assert {".".join(d.parts) for d in directories} <= set(
        project["tool"]["setuptools"]["packages"]
    )
