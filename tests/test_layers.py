"""Imports follow the layers of docs/architecture.md."""

import ast
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NAMESPACE = ["", "linalg", "fft", "tree", "extra", "_portable"]
PORTABLE = ["special", "random", "nn", "optim", "sci"]
EDGES = ["checkpoint", "distributed", "testing", "__main__"]
LAYERS = [
    ["_core"],
    ["_backends"],
    ["_array"],
    ["_api"],
    ["_tracing"],
    ["_transforms"],
    ["_compiler"],
    NAMESPACE,
    PORTABLE,
    EDGES,
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
FILES = sorted(path.relative_to(ROOT) for path in (ROOT / "xparray").rglob("*.py"))


def part_of(module):
    """The entry of `LAYERS` that a dotted name under xparray belongs to."""
    part = module.removeprefix("xparray").removeprefix(".").split(".")[0]
    return part if part in LEVEL else ""


def part_of_file(file):
    part = file.with_suffix("").parts[1]
    return "" if part == "__init__" else part


def imports(file):
    pending = [ast.parse((ROOT / file).read_text())]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), ".".join(file.parts[:-1]))
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif not (isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")):
            pending.extend(ast.iter_child_nodes(node))


def test_no_layer_imports_a_later_one():
    wrong = [
        (str(file), name)
        for file in FILES
        for name in imports(file)
        if name.split(".")[0] == "xparray" and LEVEL[part_of(name)] > LEVEL[part_of_file(file)]
    ]
    assert not wrong


@pytest.mark.parametrize("part", ["_portable", *PORTABLE])
def test_portable_code_uses_the_public_namespace_alone(part):
    names = {name for file in FILES if part_of_file(file) == part for name in imports(file)}
    assert {name.split(".")[0] for name in names} - sys.stdlib_module_names == {"xparray"}
    assert not [name for name in names if name.startswith("xparray._") and part_of(name) != "_portable"]
