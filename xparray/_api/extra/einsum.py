"""`einsum`, as diagonals, sums and matrix products. The plan depends on shapes alone, so it is made once for them."""

from __future__ import annotations

import math
import string
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ..._array.array import Array
from ..._array.dispatch import apply, apply_many
from ..._array.operands import accepted, same_device
from ..._array.transfer import copy_of, fresh
from ..._array.views import iota, moved, permuted, reshaped
from ..._core import primitives
from ..._core.dtypes import NUMERIC
from ..._core.process import load
from ..._core.shapes import Shape, as_int
from ..manipulation import joinable

Axes = tuple[int, ...]
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
# The axes that an ellipsis stands for get labels from here on, counted from the last.
_FIRST_HIDDEN_LABEL = 0x4E00


class _Tidying(NamedTuple):
    """What one operand needs before it meets another."""

    diagonals: tuple[Axes, ...]  # each merges these axes into a new first axis
    summed: Axes
    shape: Shape  # afterwards, without axes of size 1


class _Product(NamedTuple):
    """One contraction of two operands, which leave the list while their product joins its end."""

    positions: tuple[int, int]
    orders: tuple[Axes, Axes]
    shapes: tuple[Shape, Shape]
    by_matmul: bool
    summed: Axes  # after an elementwise product
    shape: Shape


class _Plan(NamedTuple):
    tidyings: tuple[_Tidying, ...]
    products: tuple[_Product, ...]
    order: Axes
    shape: Shape


def _labels(term: str, hidden: int) -> str:
    return term.replace("...", "".join(chr(_FIRST_HIDDEN_LABEL + axis) for axis in reversed(range(hidden))))


def _parse(subscripts: str, shapes: Sequence[Shape]) -> tuple[list[str], str]:
    """One label for each axis of each operand, and of the result."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    for term in (*terms, right):
        if not set(term.replace("...", "", 1)) <= set(_LETTERS):
            raise ValueError(f"einsum: {term!r} in {subscripts!r} must consist of letters and at most one '...'.")
    if len(terms) != len(shapes):
        raise ValueError(f"einsum: {subscripts!r} describes {len(terms)} operands, got {len(shapes)}.")
    hidden = [len(shape) - len(term.replace("...", "")) for term, shape in zip(terms, shapes)]
    for term, shape, count in zip(terms, shapes, hidden):
        if count < 0 or (count and "..." not in term):
            raise ValueError(f"einsum: {term!r} does not label the axes of shape {shape}.\nGive each axis one letter.")
    counts = Counter(label for label in left if label in _LETTERS)
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1))
    if max(hidden) and "..." not in right:
        raise ValueError(f"einsum: the result in {subscripts!r} has no place for the axes of '...'.\nAdd '...' to it.")
    for label in right.replace("...", ""):
        if label not in counts or right.count(label) > 1:
            raise ValueError(f"einsum: the result's label {label!r} must appear once there, and in some operand.")
    return [_labels(term, count) for term, count in zip(terms, hidden)], _labels(right, max(hidden))


def _sizes(terms: Sequence[str], shapes: Sequence[Shape]) -> dict[str, int]:
    """The size of each label. A size of 1 broadcasts between operands."""
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes):
        for label, size in zip(term, shape):
            known = sizes.get(label, 1)
            if size != shape[term.index(label)] or (size != known and 1 not in (size, known)):
                name = f"labelled {label!r}" if label in _LETTERS else "of '...'"
                raise ValueError(f"einsum: the axes {name} differ in size, in shapes {', '.join(map(str, shapes))}.")
            sizes[label] = size if known == 1 else known
    return sizes


def _tidying(term: str, shape: Shape, needed: str) -> tuple[_Tidying, str]:
    own = dict(zip(term, shape))
    diagonals = []
    for label in own:
        if term.count(label) > 1:
            diagonals.append(tuple(axis for axis, each in enumerate(term) if each == label))
            term = label + term.replace(label, "")
    summed = tuple(axis for axis, label in enumerate(term) if label not in needed and own[label] != 1)
    left = "".join(label for label in term if label in needed and own[label] != 1)
    return _Tidying(tuple(diagonals), summed, tuple(own[label] for label in left)), left


def _product(positions: tuple[int, int], a: str, b: str, needed: str, sizes: dict[str, int]) -> tuple[_Product, str]:
    batch = [label for label in a if label in b and label in needed]
    inner = [label for label in a if label in b and label not in needed]
    rows = [label for label in a if label not in b]
    columns = [label for label in b if label not in a]
    outer = tuple(sizes[label] for label in batch)
    m, k, n = (math.prod(sizes[label] for label in group) for group in (rows, inner, columns))
    # Many short dot products are quicker as a product and a sum, which also fuse.
    by_matmul = bool(inner and (rows or columns or not batch))
    shapes: tuple[Shape, Shape] = (*outer, m, k), (*outer, k, n)
    if not by_matmul and inner:
        shapes = (*outer, k), (*outer, k)
    elif not by_matmul:
        row_sizes, column_sizes = (tuple(sizes[label] for label in group) for group in (rows, columns))
        shapes = outer + row_sizes + (1,) * len(columns), outer + (1,) * len(rows) + column_sizes
    orders = tuple(map(a.index, batch + rows + inner)), tuple(map(b.index, batch + inner + columns))
    summed = (len(batch),) if inner and not by_matmul else ()
    term = "".join(batch + rows + columns)
    return _Product(positions, orders, shapes, by_matmul, summed, tuple(sizes[label] for label in term)), term


def _pairs(terms: Sequence[str], result: str, sizes: dict[str, int]) -> list[tuple[int, int]]:
    """A cheap order in which to multiply the operands, two at a time."""
    if len(terms) < 3:
        return [(0, 1)] * (len(terms) - 1)
    auto = load("opt_einsum.paths").auto
    pairs, count = [], len(terms)
    for step in auto([frozenset(term) for term in terms], frozenset(result), sizes, None):
        waiting = sorted(step)
        while len(waiting) > 1:
            first, second, *others = waiting
            pairs.append((first, second))
            count -= 1
            waiting = [position - 2 for position in others] + [count - 1]
    return pairs


@lru_cache(maxsize=512)
def _plan(subscripts: str, shapes: tuple[Shape, ...]) -> _Plan:
    labelled, result = _parse(subscripts, shapes)
    sizes = _sizes(labelled, shapes)
    spanned = ["".join(label for label, size in zip(*pair) if size != 1) for pair in zip(labelled, shapes)]
    tidyings, terms = [], []
    for position, (term, shape) in enumerate(zip(labelled, shapes)):
        tidying, term = _tidying(term, shape, "".join([result, *spanned[:position], *spanned[position + 1 :]]))
        tidyings.append(tidying)
        terms.append(term)
    kept = "".join(label for label in result if sizes[label] != 1)
    products = []
    for first, second in _pairs(terms, kept, sizes):
        b, a = terms.pop(second), terms.pop(first)
        product, term = _product((first, second), a, b, "".join([kept, *terms]), sizes)
        products.append(product)
        terms.append(term)
    order = tuple(map(terms[0].index, kept))
    return _Plan(tuple(tidyings), tuple(products), order, tuple(sizes[label] for label in result))


def _summed(x: Array, axes: Axes) -> Array:
    return apply(primitives.SUM, x, axes, False) if axes else x


def _tidied(x: Array, tidying: _Tidying) -> Array:
    for axes in tidying.diagonals:
        positions = [iota(x.shape[axes[0]], x._device)] * len(axes)
        x = apply_many(primitives.GATHER, (moved(x, axes, range(len(axes))), *positions))
    return reshaped(_summed(x, tidying.summed), tidying.shape)


def _spelled(sublist: Any) -> str:
    """A list of integer labels as letters."""
    if not isinstance(sublist, list | tuple):
        raise TypeError(
            f"einsum: expected subscripts such as 'ij,jk->ik' first, or a list of labels after each operand, "
            f"got {type(sublist).__name__}."
        )
    labels = [label if label is ... else as_int("einsum", "each label", label) for label in sublist]
    if any(label is not ... and not 0 <= label < len(_LETTERS) for label in labels):
        raise ValueError(f"einsum: integer labels must be from 0 to {len(_LETTERS) - 1}, got {sublist}.")
    return "".join("..." if label is ... else _LETTERS[label] for label in labels)


def einsum(subscripts: str | Array, /, *operands: Any) -> Array:
    """Multiply arrays and sum over the axes whose labels the result leaves out, in NumPy's notation.

    Operands are multiplied two at a time with `matmul`, in an order chosen for its low cost.

    Parameters
    ----------
    subscripts
        A letter for each axis of each operand, as in ``"ij,jk->ik"``. A letter repeated within an operand takes a
        diagonal, and ``...`` stands for axes that broadcast. Without ``->`` the result has the letters that appear
        once, in alphabetical order. The form ``einsum(a, [0, 1], b, [1, 2], [0, 2])`` works too.
    operands
        Numeric arrays. The result is a new array of their common dtype.

    Examples
    --------
    >>> a = xp.asarray([[1, 2], [3, 4]])
    >>> xp.extra.einsum("ij,jk,ki", a, a, a)
    Array(155, dtype=int64)
    """
    if not isinstance(subscripts, str):
        given = (subscripts, *operands)
        result = f"->{_spelled(given[-1])}" if len(given) % 2 else ""
        subscripts, operands = ",".join(map(_spelled, given[1::2])) + result, given[:-1:2]
    if not operands:
        raise ValueError("einsum: there are no operands.")
    arrays, _ = joinable("einsum", [accepted("einsum", x, NUMERIC, "operand") for x in operands])
    same_device("einsum", arrays)
    plan = _plan(subscripts, tuple([x._data.shape for x in arrays]))
    parts = [_tidied(x, tidying) for x, tidying in zip(arrays, plan.tidyings)]
    for (first, second), orders, shapes, by_matmul, summed, shape in plan.products:
        b = reshaped(permuted(parts.pop(second), orders[1]), shapes[1])
        a = reshaped(permuted(parts.pop(first), orders[0]), shapes[0])
        parts.append(reshaped(apply_many(primitives.MATMUL, (a, b)) if by_matmul else _summed(a * b, summed), shape))
    contracted = reshaped(permuted(parts[0], plan.order), plan.shape)
    is_new = plan.products or plan.tidyings[0].diagonals or plan.tidyings[0].summed
    return fresh(contracted) if is_new else copy_of(contracted)
