"""The examples in the README, the manual and the docstrings run as shown, and the links lead somewhere."""

import doctest
import importlib
import inspect
import re
import sys
from pathlib import Path

import pytest

import xparray as xp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted((ROOT / "xparray").rglob("*.py"))
    if ">>> " in path.read_text()
]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


def run_session(text, names, title):
    report = []
    test = doctest.DocTestParser().get_doctest(text, {}, title, title, 0)
    test.globs = names
    doctest.DocTestRunner(optionflags=FLAGS, verbose=False).run(test, out=report.append, clear_globs=False)
    assert not report, "".join(report)


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda page: page.name)
def test_the_examples_of_a_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = type(sys)("page")
    monkeypatch.setitem(sys.modules, "page", module)
    for block in python_blocks(page):
        for peer in re.findall(r"\b(torch|jax|dask)\b", block):
            pytest.importorskip(peer)
        if block.startswith(">>>"):
            run_session(block, vars(module), page.name)
        else:
            exec(compile(block, page.name, "exec"), vars(module))


@pytest.mark.parametrize("name", MODULES)
def test_the_examples_in_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Read from the source, since public functions name another module as theirs.
    source = inspect.getsource(importlib.import_module(name))
    for docstring in re.findall(r'"""(.*?)"""', source, re.DOTALL):
        run_session(docstring.replace("\\\\", "\\"), {"xp": xp}, name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()]


def test_the_pages_and_examples_that_are_named_exist():
    sources = [
        path for folder in ("xparray", "benchmarks", "conformance", "tests") for path in (ROOT / folder).rglob("*.py")
    ]
    for path in [*PAGES, *sources]:
        for name in re.findall(r"\b(?:docs|examples|benchmarks)/[\w/-]+\.(?:md|py)\b", path.read_text()):
            assert (ROOT / name).exists(), f"{path.name} names {name}"


def test_the_lines_that_the_architecture_quotes_are_in_the_source():
    quoted = re.findall(r"^# (xparray/\S+\.py)\n(.+)", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert len(quoted) == 3
    assert not [line for path, line in quoted if line not in (ROOT / path).read_text()]
