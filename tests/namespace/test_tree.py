import collections
import dataclasses
from typing import NamedTuple

import pytest

from xparray import tree


class Point(NamedTuple):
    x: object
    y: object


@dataclasses.dataclass(frozen=True, slots=True)
class Layer:
    weight: object
    bias: object = None


@dataclasses.dataclass
class Checked:
    value: int

    def __post_init__(self):
        assert self.value > 0


class Scaled:
    def __init__(self, value, unit):
        self.value, self.unit = value, unit


tree.register(Scaled, lambda node: ([node.value], node.unit), lambda unit, children: Scaled(children[0], unit))

NESTED = {"b": [1, (2, {})], "a": Point(3, Layer(4)), "c": collections.OrderedDict(z=5)}


def test_flatten_and_unflatten_are_inverses():
    leaves, structure = tree.flatten(NESTED)
    assert leaves == tree.leaves(NESTED) == [1, 2, 3, 4, None, 5]
    rebuilt = tree.unflatten(structure, leaves)
    assert rebuilt == NESTED
    assert (type(rebuilt["a"]), type(rebuilt["c"])) == (Point, collections.OrderedDict)
    assert {structure: True}[tree.flatten(rebuilt)[1]]
    assert tree.flatten([1])[1] != tree.flatten((1,))[1]


def test_what_is_a_leaf():
    assert tree.leaves(["text", {1, 2}, Layer]) == ["text", {1, 2}, Layer]
    assert tree.leaves([(1, 2), [3]], is_leaf=lambda node: type(node) is tuple) == [(1, 2), 3]


def test_map_matches_children_by_name():
    assert tree.map(lambda a, b: a - b, {"x": 5, "y": [7]}, {"y": [1], "x": 2}) == {"x": 3, "y": [6]}


def test_a_dataclass_is_rebuilt_without_its_checks():
    assert tree.map(lambda value: -value, Checked(1)).value == -1


def test_a_registered_class_keeps_its_static_data():
    doubled = tree.map(lambda value: 2 * value, Scaled(3, "m"))
    assert (doubled.value, doubled.unit) == (6, "m")
    assert tree.flatten(Scaled(3, "m"))[1] != tree.flatten(Scaled(3, "s"))[1]


def test_refusals():
    loop = []
    loop.append(loop)
    for call, message in [
        (lambda: tree.flatten(loop), "contains itself"),
        (lambda: tree.unflatten(tree.flatten([1, 2])[1], [1]), "has 2 leaves, got 1"),
        (lambda: tree.map(max, {"a": [1]}, {"a": (1,)}), "differ at a: list against tuple"),
        (lambda: tree.map(max, {"a": 1}, {"b": 1}), "keys"),
        (lambda: tree.map(max, [1], [1, 2]), "1 children against 2"),
        (lambda: tree.register(Scaled, vars, vars), "already registered"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
