"""Rules for the shape of the package, checked on its source."""

import ast
from collections import defaultdict
from pathlib import Path

import pytest

import xeinfold
from xeinfold.catalog.monoids import MONOIDS
from xeinfold.kernels import emitters, monoids
from xeinfold.tiling.strategies import STRATEGIES

PACKAGE = Path(xeinfold.__file__).parent
MODULES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text("utf-8")) for path in sorted(PACKAGE.rglob("*.py"))
}
# The modules that may use `Any`, and the untyped objects that they meet.
UNTYPED_EDGES = {
    "arrays.py": "NumPy's shapes and element types",
    "kernels/code.py": "llvmlite's values and types",
    "sql/wire.py": "protobuf's messages",
    "torch.py": "autograd's contexts, and whatever a Dataset takes",
    "sql_bridge.py": "arguments that are passed on to xarray-sql",
}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def nodes(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def defined_names(tree):
    """The names that a module gives to its functions, classes, variables, fields and own attributes."""
    names = {node.name for node in nodes(tree, ast.FunctionDef | ast.ClassDef)}
    names |= {node.id for node in nodes(tree, ast.Name) if isinstance(node.ctx, ast.Store)}
    return names | {
        node.attr
        for node in nodes(tree, ast.Attribute)
        if isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
    }


def trespasses(modules):
    """Where a module uses a private name that another defines. Names that none defines belong to other libraries."""
    defined = {name: defined_names(tree) for name, tree in modules.items()}
    ours, found = set().union(*defined.values()), []
    for name, tree in modules.items():
        others = ours - defined[name]
        used = [(node.lineno, node.attr) for node in nodes(tree, ast.Attribute) if node.attr in others]
        for node in nodes(tree, ast.ImportFrom):
            if node.level or node.module.split(".")[0] == "xeinfold":
                used += [(node.lineno, alias.name) for alias in node.names]
        found += [f"{name}:{line}: {private}" for line, private in used if is_private(private)]
    return found


def uses_any(tree):
    imported = [alias.name for node in nodes(tree, ast.ImportFrom) for alias in node.names]
    return "Any" in imported or any(node.attr == "Any" for node in nodes(tree, ast.Attribute))


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for name, tree in MODULES.items():
        for node in nodes(tree, ast.ClassDef):
            places[node.name.lstrip("_")].append(name)
    assert {name: found for name, found in places.items() if len(found) > 1} == {}


def test_no_module_uses_the_private_names_of_another():
    assert trespasses(MODULES) == []


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("box._size", 1),
        ("box._size = 1", 1),
        ("boxes._LIMIT", 1),
        ("from .boxes import _LIMIT", 1),
        ("from xeinfold.boxes import _LIMIT", 1),
        ("box.size, box.__class__, row._replace()", 0),
    ],
)
def test_the_use_of_a_private_name_is_noticed(source, count):
    boxes = "_LIMIT = 1\nclass Box:\n    def __init__(self):\n        self._size = _LIMIT"
    assert len(trespasses({"boxes.py": ast.parse(boxes), "user.py": ast.parse(source)})) == count


def test_any_stays_at_the_edges_of_untyped_libraries():
    assert {name for name, tree in MODULES.items() if uses_any(tree)} == set(UNTYPED_EDGES)


def test_each_strategy_has_an_emitter():
    assert set(emitters.EMITTERS) == set(STRATEGIES)


def test_each_monoid_has_an_emitter():
    assert set(monoids.EMITTERS) == set(MONOIDS)
