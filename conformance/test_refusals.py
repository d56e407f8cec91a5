"""Invalid code that NumPy accepts or explains poorly. Each refusal names the function, what arrived, and a way out."""

import pytest

import xparray as xp
from conformance.standard import FUNCTIONS
from conformance.support import JIT, array, function_named, refused

# A call, its exception, and words that the message must have.
REFUSALS = [
    # Dtypes
    ("add(ints, vector)", TypeError, "int64", "float64", "xp.astype(x1, xp.float64)"),
    ("add(ints, 0.5)", TypeError, "float", "int64", "xp.astype"),
    ("add(flags, flags)", TypeError, "bool", "xp.astype"),
    ("divide(ints, ints)", TypeError, "int64", "xp.astype"),
    ("sin(ints)", TypeError, "int64", "xp.astype(x, xp.float64)"),
    ("less(waves, waves)", TypeError, "complex128", "xp.real"),
    ("logical_not(ints)", TypeError, "int64", "!= 0"),
    ("mean(ints)", TypeError, "int64", "xp.astype"),
    ("sum(flags)", TypeError, "bool", "xp.astype"),
    ("sum(waves, dtype=xp.float64)", TypeError, "complex128", "xp.real"),
    ("cumulative_sum(waves, dtype=xp.float64)", TypeError, "complex128", "xp.real"),
    ("where(ints, vector, vector)", TypeError, "int64", "!= 0"),
    ("where(True, vector, vector)", TypeError, "bool", "xp.asarray"),
    ("where(flags, xp.astype(ints, xp.uint8), 300)", OverflowError, "300", "uint8", "xp.astype"),
    ("clip(xp.astype(vector, xp.float32), vector)", TypeError, "float32", "float64", "xp.astype"),
    ("diff(vector, prepend=ints)", TypeError, "int64", "float64", "xp.astype"),
    ("diff(vector, append=0.0)", TypeError, "float", "xp.asarray"),
    ("meshgrid(vector, ints)", TypeError, "int64", "float64", "xp.astype"),
    ("take(vector, vector)", TypeError, "float64", "xp.astype"),
    ("take(vector, flags)", TypeError, "bool"),
    ("take_along_axis(vector, vector)", TypeError, "float64", "xp.astype"),
    ("repeat(vector, vector)", TypeError, "float64", "xp.astype"),
    ("searchsorted(vector, vector, sorter=vector)", TypeError, "float64", "xp.astype"),
    ("linalg.pinv(square, rtol=xp.asarray(1))", TypeError, "int64", "xp.astype"),
    ("result_type(1, 2.0)", (TypeError, ValueError), "dtype"),
    ("result_type()", (TypeError, ValueError), "dtype"),
    ("result_type('float32')", TypeError, "xp.float32"),
    ("can_cast(1, xp.int8)", TypeError, "1"),
    ("isdtype(vector, 'numeric')", TypeError, "dtype"),
    ("isdtype(xp.int8, 'integer')", ValueError, "'integer'", "integral"),
    ("isdtype(xp.int8, ('integral', 'integer'))", ValueError, "'integer'"),
    # Scalars
    ("pow(ints, -1)", ValueError, "-1", "xp.astype"),
    ("bitwise_left_shift(ints, -1)", ValueError, "-1"),
    ("floor_divide(ints, 0)", ZeroDivisionError, "0", "xp.astype"),
    ("remainder(ints, 0)", ZeroDivisionError, "0", "xp.astype"),
    ("clip(vector, 2.0, 1.0)", ValueError, "2.0", "1.0"),
    ("clip(ints, 0.5)", TypeError, "float", "int64", "xp.astype"),
    ("full(2, 2.75, dtype=xp.int64)", TypeError, "float", "int64"),
    ("full(2, 1j, dtype=xp.float64)", TypeError, "complex", "float64"),
    ("full(2, 2**63)", OverflowError, str(2**63), "int64"),
    ("full(2, zero_d)", TypeError, "broadcast_to"),
    ("full(2, [1.0, 2.0])", TypeError, "list", "broadcast_to"),
    ("full_like(ints, 2.75)", TypeError, "float", "int64"),
    ("arange(0, 3, 0)", ValueError, "step"),
    ("arange(0.5, 3, dtype=xp.int64)", TypeError, "float", "int64"),
    ("arange(300, dtype=xp.uint8)", OverflowError, "uint8"),
    ("arange(1j)", TypeError, "1j"),
    ("arange(xp.inf)", ValueError, "inf"),
    ("linspace(0, 1, -1)", ValueError, "num", "-1"),
    ("linspace(0, 1, 2.0)", TypeError, "num", "2.0"),
    ("linspace(0, 1j, 2, dtype=xp.float64)", TypeError, "complex", "float64"),
    ("var(vector, correction='1')", TypeError, "correction"),
    ("linalg.matrix_power(square, 0.5)", TypeError, "0.5"),
    # Shapes as arguments
    ("reshape(vector, 3)", TypeError, "3", "(3,)"),
    ("reshape(vector, (2, 2))", ValueError, "(2, 2)", "(3,)"),
    ("reshape(vector, (-1, -1))", ValueError, "-1"),
    ("reshape(vector, (-2,))", ValueError, "-2"),
    ("reshape(vector, (3.0,))", TypeError, "3.0"),
    ("reshape(empty, (0, -1))", ValueError, "-1"),
    ("broadcast_to(vector, 3)", TypeError, "(3,)"),
    ("broadcast_to(matrix, (3,))", ValueError, "(2, 3)", "(3,)"),
    ("broadcast_to(vector, (1,))", ValueError, "(3,)", "(1,)"),
    ("broadcast_shapes(3, (3,))", TypeError, "(3,)"),
    ("broadcast_shapes((2,), (3,))", ValueError, "(2,)", "(3,)"),
    ("tile(vector, 2)", TypeError, "(2,)"),
    ("tile(vector, (-1,))", ValueError, "-1"),
    ("zeros(-1)", ValueError, "-1"),
    ("zeros((2.0,))", TypeError, "2.0"),
    ("zeros(ints)", TypeError, "shape"),
    ("ones(True)", TypeError, "True"),
    ("eye(-1)", ValueError, "-1"),
    ("eye(2, k=0.5)", TypeError, "0.5"),
    ("repeat(vector, -1)", ValueError, "-1"),
    ("repeat(vector, 1.0)", TypeError, "1.0"),
    ("repeat(vector, ints[:2])", ValueError, "(2,)"),
    ("diff(vector, n=-1)", ValueError, "-1"),
    # Shapes of operands
    ("add(matrix, square)", ValueError, "(2, 3)", "(2, 2)"),
    ("where(flags, square, square)", ValueError, "(3,)", "(2, 2)"),
    ("clip(matrix, square)", ValueError, "(2, 3)", "(2, 2)"),
    ("broadcast_arrays(matrix, square)", ValueError, "(2, 3)", "(2, 2)"),
    ("concat([])", ValueError),
    ("concat(matrix)", TypeError, "list"),
    ("concat([matrix, square])", ValueError, "(2, 3)", "(2, 2)"),
    ("concat([matrix, vector])", ValueError, "(2, 3)", "(3,)"),
    ("concat([zero_d, zero_d])", ValueError, "0"),
    ("stack([])", ValueError),
    ("stack([matrix, square])", ValueError, "(2, 3)", "(2, 2)"),
    ("squeeze(matrix, 0)", ValueError, "(2, 3)"),
    ("squeeze(matrix, None)", TypeError, "None"),
    ("meshgrid(matrix)", ValueError, "(2, 3)"),
    ("tril(vector)", ValueError, "(3,)"),
    ("triu(vector)", ValueError, "(3,)"),
    ("nonzero(zero_d)", ValueError),
    ("unstack(zero_d)", ValueError),
    ("sort(zero_d)", ValueError),
    ("diff(zero_d)", ValueError),
    ("diff(matrix, prepend=zero_d)", ValueError, "()"),
    ("cumulative_sum(zero_d)", ValueError),
    ("searchsorted(matrix, vector)", ValueError, "(2, 3)"),
    ("searchsorted(vector, vector, sorter=ints[:2])", ValueError, "(2,)"),
    ("take(vector, ints[0])", ValueError, "()"),
    ("take(vector, ints[None, :])", ValueError, "(1, 3)"),
    ("take_along_axis(matrix, ints)", ValueError, "(2, 3)", "(3,)"),
    ("max(empty)", ValueError, "(0,)"),
    ("min(empty)", ValueError, "(0,)"),
    ("argmax(empty)", ValueError, "(0,)"),
    ("argmin(empty, axis=0)", ValueError, "(0,)"),
    ("matmul(zero_d, vector)", ValueError, "()"),
    ("matmul(matrix, matrix)", ValueError, "(2, 3)"),
    ("matrix_transpose(vector)", ValueError, "(3,)"),
    ("vecdot(vector, vector[:1])", ValueError, "(3,)", "(1,)"),
    ("tensordot(vector, vector[:1], axes=1)", ValueError, "(3,)", "(1,)"),
    ("tensordot(matrix, matrix, axes=-1)", ValueError, "-1"),
    ("tensordot(matrix, matrix, axes=3)", ValueError, "3"),
    ("tensordot(matrix, matrix, axes=((0,), (0, 1)))", ValueError),
    ("linalg.cross(square, square)", ValueError, "(2, 2)"),
    ("linalg.cross(vector, vector[:1])", ValueError, "(1,)"),
    ("linalg.outer(matrix, vector)", ValueError, "(2, 3)"),
    ("linalg.solve(square, vector)", ValueError, "(2, 2)", "(3,)"),
    ("linalg.matrix_power(matrix, 1)", ValueError, "(2, 3)"),
    *(
        (f"linalg.{name}(matrix)", ValueError, "(2, 3)")
        for name in ("cholesky", "det", "eig", "eigh", "inv", "slogdet")
    ),
    *((f"linalg.{name}(vector)", ValueError, "(3,)") for name in ("diagonal", "matrix_norm", "matrix_rank", "pinv")),
    *((f"linalg.{name}(vector)", ValueError, "(3,)") for name in ("eigvals", "eigvalsh", "qr", "svd", "trace")),
    # Axes
    ("sum(zero_d, axis=0)", ValueError, "0-d", "leave axis out"),
    ("sum(matrix, axis=(0, -2))", ValueError, "twice"),
    ("argmax(matrix, axis=(0,))", TypeError, "(0,)"),
    ("sort(matrix, axis=None)", TypeError, "None"),
    ("stack([matrix], axis=None)", TypeError, "None"),
    ("take_along_axis(vector, ints, axis=None)", TypeError, "None"),
    ("take(matrix, ints)", ValueError, "axis"),
    ("cumulative_sum(matrix)", ValueError, "axis"),
    ("cumulative_prod(matrix)", ValueError, "axis"),
    ("expand_dims(matrix, 3)", IndexError, "3"),
    ("expand_dims(matrix, (0, -4))", ValueError, "twice"),
    ("permute_dims(matrix, (0,))", ValueError, "(0,)"),
    ("permute_dims(matrix, (0, 0))", ValueError, "(0, 0)"),
    ("permute_dims(matrix, None)", TypeError, "None"),
    ("moveaxis(matrix, (0, 1), 0)", ValueError, "(0, 1)"),
    ("moveaxis(matrix, None, None)", TypeError, "None"),
    ("roll(matrix, (1, 1))", ValueError, "(1, 1)"),
    ("roll(matrix, (1, 1), axis=0)", ValueError, "(1, 1)"),
    ("roll(matrix, (1,), axis=(0, 1))", ValueError, "(1,)"),
    ("roll(matrix, 0.5)", TypeError, "0.5"),
    ("fft.fftn(waves, s=(2,))", ValueError, "axes"),
    ("fft.fftn(waves, s=(2, 2), axes=(0,))", ValueError, "(2, 2)"),
    ("fft.fftn(waves, axes=(0, -1))", ValueError, "twice"),
    # Options
    ("meshgrid(vector, vector, indexing='yx')", ValueError, "'yx'", "'ij'"),
    ("searchsorted(vector, vector, side='r')", ValueError, "'r'", "'right'"),
    ("linalg.qr(matrix, mode='r')", ValueError, "'r'", "'reduced'"),
    ("linalg.matrix_norm(matrix, ord=3)", ValueError, "3", "'fro'"),
    ("linalg.vector_norm(vector, ord='fro')", (TypeError, ValueError), "'fro'"),
    ("fft.fft(waves, norm=None)", ValueError, "None", "'backward'"),
    ("fft.fft(waves, n=0)", ValueError, "0"),
    ("fft.fftfreq(0)", ValueError, "0"),
]


@pytest.fixture(scope="module")
def operands():
    return {
        "zero_d": array(1.0),
        "empty": array([]),
        "vector": array([1.0, 2.0, 3.0]),
        "matrix": xp.ones((2, 3)),
        "square": xp.eye(2),
        "ints": array([0, 1, 1]),
        "flags": array([True, False, True]),
        "waves": array([1j, 2j, 3j]),
    }


@pytest.mark.parametrize("row", REFUSALS, ids=[row[0] for row in REFUSALS])
def test_refused(row, operands):
    source, error, *mentions = row

    def attempt(operands):
        return eval(f"xp.{source}", {"xp": xp}, operands)

    with refused(error, source.partition("(")[0], *mentions):
        xp.jit(attempt)(operands) if JIT else attempt(operands)


@pytest.mark.parametrize("name", [name for name, facts in FUNCTIONS.items() if "axis" in facts.parameters])
def test_every_axis_is_checked(name):
    facts = FUNCTIONS[name]
    x = xp.ones((3, 3), dtype=getattr(xp, facts.accepts[-1]))
    others = {"take": [array([0])], "take_along_axis": [array([[0]])], "repeat": [1], "roll": [1]}
    args = [[x]] if name in ("concat", "stack") else [x, x] if facts.parameters.startswith("x1") else [x]
    count = 3 if name in ("stack", "expand_dims") else 2
    for axis, error in ((count, ValueError), (-count - 1, ValueError), (0.0, TypeError), (True, TypeError)):
        with refused(error, name, str(axis)):
            function_named(name)(*args, *others.get(name, []), axis=axis)


@pytest.mark.parametrize("name", ["cholesky", "inv", "solve", "matrix_power"])
def test_a_singular_matrix_raises(name):
    x = array([[[1.0, 0.0], [0.0, 1.0]], [[1.0, 1.0], [1.0, 1.0]]])
    with pytest.raises(ValueError, match=r"(?i)singular|positive.definite"):
        getattr(xp.linalg, name)(x, *{"solve": [x], "matrix_power": [-1]}.get(name, []))


def test_transposing_needs_matrices():
    for attribute, shape, remedy in (("T", (3,), ""), ("T", (1, 2, 3), "mT"), ("mT", (3,), ""), ("mT", (), "")):
        with pytest.raises(ValueError, match=remedy or "shape"):
            getattr(xp.zeros(shape), attribute)
