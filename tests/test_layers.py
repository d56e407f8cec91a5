"""Imports follow the layers of docs/architecture.md."""

import ast
import graphlib
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PORTABLE = "special random nn optim sci"
# Parts on one line are of one layer. A file may import from its own layer and from earlier ones.
COMPILER_LAYERS = [
    "ops",
    "loops",
    "llvm",
    "target",
    "runtime",
    "graph",
    "schedule",
    "cpu cuda replay",
    "pipeline",
    "* jit",
]
LAYERS = [
    "_core",
    "_backends",
    "_array",
    "_api",
    "_tracing",
    "_transforms",
    "_compiler",
    "* linalg fft tree extra typing _portable",
    PORTABLE,
    "checkpoint distributed testing __main__",
]


def module_of(file):
    return ".".join(file.with_suffix("").parts).removesuffix(".__init__")


FILES = {module_of(path.relative_to(ROOT)): path.relative_to(ROOT) for path in sorted((ROOT / "xparray").rglob("*.py"))}


def imports(file):
    """The dotted names that a file imports, inside functions too."""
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


def own_imports(module):
    """The modules of xparray that `module` imports."""
    names = [name if name in FILES else name.rpartition(".")[0] for name in imports(FILES[module])]
    return {name for name in names if name in FILES and name != module}


def is_in(package, module):
    return f"{module}.".startswith(f"{package}.")


@pytest.mark.parametrize(("package", "layers"), [("xparray", LAYERS), ("xparray._compiler", COMPILER_LAYERS)])
def test_no_layer_imports_a_later_one(package, layers):
    levels = {part: level for level, parts in enumerate(layers) for part in parts.split()}

    def level(module):
        return levels.get(module.removeprefix(f"{package}.").split(".")[0], levels["*"])

    inside = [module for module in FILES if is_in(package, module)]
    assert not [(a, b) for a in inside for b in own_imports(a) if b in inside and level(b) > level(a)]


def test_only_the_files_of_the_array_need_each_other():
    def group(module):
        return "the array" if is_in("xparray._array", module) else module

    needs = {}
    for module in FILES:
        # A package lists its modules, and they may still use the names that it has gathered.
        if FILES[module].name != "__init__.py":
            needs.setdefault(group(module), set()).update(set(map(group, own_imports(module))) - {group(module)})
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) >= len(needs)


@pytest.mark.parametrize("part", ["_portable", *PORTABLE.split()])
def test_portable_code_uses_the_public_namespace_alone(part):
    names = {name for module, file in FILES.items() if is_in(f"xparray.{part}", module) for name in imports(file)}
    assert {name.split(".")[0] for name in names} - sys.stdlib_module_names == {"xparray"}
    assert not [name for name in names if name.startswith("xparray._") and not is_in("xparray._portable", name)]
