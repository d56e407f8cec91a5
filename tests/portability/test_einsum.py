import math
import random

import numpy as np
import pytest

import xparray as xp
from xparray._api.extra.einsum import _plan
from xparray.extra import einsum

CASES = [
    ("ij,jk->ik", (2, 3), (3, 4)),
    ("ij,jk", (2, 3), (3, 4)),
    ("ji", (2, 3)),
    ("bA", (2, 3)),
    ("ii", (3, 3)),
    ("ii->i", (3, 3)),
    ("iji->j", (3, 2, 3)),
    ("iijj->ji", (2, 2, 3, 3)),
    ("i,i", (3,), (3,)),
    ("i,j", (3,), (2,)),
    (",ij", (), (2, 3)),
    ("", ()),
    ("bi,bi->b", (2, 3), (2, 3)),
    ("bhqd, bhkd -> bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    ("...ij,...jk->...ik", (5, 1, 2, 3), (4, 3, 2)),
    ("i...i", (3, 2, 4, 3)),
    ("a...,...b", (2, 1), (3, 4)),
    ("...->...", ()),
    ("ij,jk->ik", (2, 1), (3, 4)),
    ("ij,jk->ik", (2, 0), (0, 4)),
    ("ij,jk->ik", (2, 1), (0, 4)),
    ("ij,ij,ij->", (2, 3), (2, 3), (1, 3)),
    ("a,b,c,d->dcba", (2,), (3,), (1,), (2,)),
    ("pi,qj,ijkl,rk,sl->pqrs", (2, 3), (2, 3), (3, 3, 3, 3), (2, 3), (2, 3)),
]


def operands(shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [np.asarray(rng.integers(-4, 5, shape)) for shape in shapes]


def agrees(subscripts, shapes, function=einsum):
    arrays = operands(shapes)
    result = function(subscripts, *[xp.asarray(each, device="sim:lazy") for each in arrays])
    np.testing.assert_array_equal(xp.to_numpy(result), np.einsum(subscripts, *arrays), subscripts, strict=True)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_agrees_with_numpy(case):
    agrees(case[0], case[1:])


def test_random_expressions_agree_with_numpy():
    rng = random.Random(0)
    for _ in range(300):
        sizes = {label: rng.choice([0, 1, 2, 2, 3, 3, 3]) for label in "abcdE"}
        terms = ["".join(rng.choices("abcdE", k=rng.randint(0, 4))) for _ in range(rng.randint(1, 6))]
        used = sorted(set("".join(terms)))
        result = "".join(rng.sample(used, rng.randint(0, len(used))))
        shrunk = [rng.choice("abcdEwxyz") for _ in terms]
        shapes = [tuple(1 if label == one else sizes[label] for label in term) for term, one in zip(terms, shrunk)]
        agrees(",".join(terms) + rng.choice(["", "->" + result, "->" + result]), shapes)


def test_under_jit():
    agrees("iij,bjk,bk->bi", [(2, 2, 3), (4, 3, 5), (4, 5)], xp.jit(einsum))


def test_lists_of_labels():
    a, b = operands([(2, 3), (5, 3, 4)])
    for result in ([], [[2, ..., 0]]):
        found = einsum(xp.asarray(a), [0, 30], xp.asarray(b), [..., 30, 2], *result)
        np.testing.assert_array_equal(found, np.einsum(a, [0, 30], b, [..., 30, 2], *result), strict=True)


def test_a_chain_that_ends_in_a_vector_never_makes_a_matrix():
    plan = _plan("ij,jk,kl,l->i", ((500, 500),) * 3 + ((500,),))
    assert [math.prod(product.shape) for product in plan.products] == [500] * 3
    assert all(product.by_matmul for product in plan.products)


def test_promotes_and_keeps_narrow_dtypes():
    x = xp.ones(2, dtype=xp.int8)
    assert einsum("i->", x).dtype == xp.int8
    assert einsum("i,i", x, xp.ones(2, dtype=xp.int32)).dtype == xp.int32
    assert complex(einsum("i,i", xp.asarray([1j]), xp.asarray([1j]))) == -1


@pytest.mark.parametrize("subscripts", ["ij->ij", "ij->ji", "ii->i"])
def test_result_is_new_memory(subscripts):
    x = xp.zeros((2, 2))
    einsum(subscripts, x)[...] = 1.0
    assert not xp.any(x)


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("i1", [(2, 2)], "must consist of letters"),
        ("i..j", [(2, 2)], "must consist of letters"),
        ("i->i->i", [(2,)], "must consist of letters"),
        ("i,j", [(2,)], "describes 2 operands, got 1"),
        ("i", [(2, 2)], "does not label the axes"),
        ("ij...", [(2,)], "does not label the axes"),
        ("i...->i", [(2, 2)], "no place for the axes"),
        ("i->ii", [(2,)], "must appear once"),
        ("i->j", [(2,)], "must appear once"),
        ("ii", [(1, 3)], "labelled 'i' differ"),
        ("i,i", [(2,), (3,)], "labelled 'i' differ"),
        ("...,...", [(2,), (3,)], "of '...' differ"),
        ("i", [], "no operands"),
    ],
)
def test_bad_subscripts(subscripts, shapes, message):
    with pytest.raises(ValueError, match=f"einsum: .*{message}"):
        einsum(subscripts, *map(xp.ones, shapes))


def test_bad_operands():
    with pytest.raises(TypeError, match="einsum: operand must be an xparray array"):
        einsum("i", [1.0])
    with pytest.raises(TypeError, match="einsum: int64 and float64 have no common dtype"):
        einsum("i,i", xp.arange(2), xp.ones(2))
    with pytest.raises(ValueError, match="einsum: the arrays are on different devices"):
        einsum("i,i", xp.ones(2), xp.ones(2, device="sim:gpu"))
    with pytest.raises(TypeError, match="einsum: expected subscripts"):
        einsum(xp.ones(2))
