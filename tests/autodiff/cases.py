"""One or more rows for every function that has a gradient. A row's name starts with the function that it covers."""

from typing import NamedTuple

import numpy as np

import xparray as xp
from xparray import extra, fft, linalg, special


class Case(NamedTuple):
    """`function` takes arrays of `shapes`, with real parts between `low` and `high`, of each of the `kinds`."""

    function: object
    shapes: tuple
    kinds: tuple = ("real", "complex")
    low: float = -1.0
    high: float = 1.0
    value_dependent: bool = False


def case(function, *shapes, **options):
    return Case(function, shapes or ((2, 3),), **options)


def real_case(function, *shapes, **options):
    return case(function, *shapes, kinds=("real",), **options)


def complex_case(function, *shapes, **options):
    return case(function, *shapes, kinds=("complex",), **options)


def each_of(make, names, *shapes, **options):
    return {name: make(getattr(xp, name), *shapes, **options) for name in names.split()}


def ints(values, like):
    return xp.asarray(values, device=like.device)


def adjoint(x):
    return xp.conj(x).mT


def identity(x):
    return xp.eye(x.shape[-1], dtype=x.dtype, device=x.device)


def regular(x):
    return x + 3.0 * identity(x)


def positive_definite(x):
    return regular(x @ adjoint(x))


def spread(x):
    """Matrices whose eigenvalues and singular values lie well apart."""
    rows, columns = x.shape[-2:]
    steps = xp.astype(xp.arange(1, columns + 1, device=x.device), x.dtype)
    return x + 4.0 * steps * xp.eye(rows, columns, dtype=x.dtype, device=x.device)


def projectors(vectors):
    """The outer product of each column with itself, which has no arbitrary phase."""
    return vectors[..., :, None, :] * xp.conj(vectors[..., None, :, :])


def by_real_part(values, *columns):
    order = xp.argsort(xp.real(values) + 1e-2 * xp.imag(values))
    return xp.take_along_axis(values, order), *[xp.take_along_axis(each, order[..., None, :]) for each in columns]


def eig(x):
    values, vectors = by_real_part(*linalg.eig(x))
    return values, projectors(vectors)


def eigh(x):
    values, vectors = linalg.eigh(spread(x))
    return values, projectors(vectors)


def svd(x, full_matrices):
    u, values, vh = linalg.svd(spread(x), full_matrices=full_matrices)
    count = values.shape[-1]
    spare_u, spare_vh = u[..., count:], vh[..., count:, :]
    pairs = u[..., :, :count, None] * vh[..., None, :count, :]
    return values, pairs, spare_u @ adjoint(spare_u), adjoint(spare_vh) @ spare_vh


def complete_qr(x):
    q, r = linalg.qr(spread(x), mode="complete")
    spare = q[..., x.shape[-1] :]
    return q[..., : x.shape[-1]], r, spare @ adjoint(spare)


def written(write):
    def function(x, *others):
        x = x * 1.0
        write(x, *others)
        return x

    return function


def assigned(key):
    return written(lambda x, value: x.__setitem__(key(x) if callable(key) else key, value))


def assign_repeats(x, value):
    with xp.strictness("allow"):
        x[ints([1, 0, 1], x)] = value


def write_through_views(x, y):
    x[1:, :] += y
    x.mT[0, :] *= x[0, 1]
    row = x[2, :]
    row /= y + 3.0


def recurrence(xs, w, u):
    h = xp.zeros_like(xs[0, ...])
    for x in xp.unstack(xs):
        h = xp.tanh(0.3 * (x @ w.T + h @ u))
    return h


def other_device(x):
    return "sim:gpu" if str(x.device) == "cpu" else "cpu"


def checked(x):
    extra.check(xp.all(xp.isfinite(x)), "not finite")
    return x * x


BROADCAST = (2, 1, 3), (2, 1)
SQUARE, TALL, WIDE = (2, 3, 3), (2, 4, 2), (2, 2, 4)
POSITIVE = {"low": 0.3, "high": 2.0}
INSIDE = {"low": -0.8, "high": 0.8}

CASES = {
    # Elementwise
    **each_of(case, "abs conj negative positive real sign square exp expm1 sin cos tan atan sinh cosh tanh asinh"),
    **each_of(case, "log log10 log1p log2 reciprocal sqrt", **POSITIVE),
    **each_of(case, "acos asin atanh", **INSIDE),
    **each_of(case, "add multiply subtract", *BROADCAST),
    **each_of(case, "divide pow", *BROADCAST, **POSITIVE),
    **each_of(real_case, "atan2 copysign floor_divide hypot logaddexp maximum minimum nextafter remainder", *BROADCAST),
    **{name: real_case(lambda x, name=name: x * getattr(xp, name)(3 * x)) for name in ("ceil", "floor", "trunc")},
    "round": case(lambda x: x * xp.round(3 * x)),
    "acosh": case(xp.acosh, low=1.2, high=3.0),
    "acosh, left of the cut": complex_case(xp.acosh, low=-3.0, high=-1.2),
    "imag": complex_case(xp.imag),
    "multiply, many short rows": real_case(lambda x, y, z: x * y * z, (40, 1, 3), (30, 3), (40, 30, 1)),
    "multiply, by itself": case(lambda x: x * x),
    "multiply, real by complex": real_case(lambda x, y: x * xp.exp(1j * y), *BROADCAST),
    "pow, scalars": case(lambda x: (x**0, x**1, x**2, x**3, x**-1.5, 2.0**x), **POSITIVE),
    "pow, complex scalars": complex_case(lambda x: (x ** (1 + 2j), (1 - 1j) ** x, (-2.0) ** x), **POSITIVE),
    "pow, negative base": real_case(lambda x: (x**2, x**3, x**-2), low=-2.0, high=-0.5),
    "divide, scalars": case(lambda x: (x / 3, 3 / x, 2 - x), **POSITIVE),
    "atan2, scalars": real_case(
        lambda x: [f(*pair) for f in (xp.atan2, xp.hypot, xp.logaddexp, xp.remainder) for pair in ((x, 0.7), (0.7, x))],
        **POSITIVE,
    ),
    "clip": real_case(lambda x: (xp.clip(x, -0.4, 0.5), xp.clip(x, min=0.1), xp.clip(x, max=0.1))),
    "clip, by arrays": real_case(lambda x, a, b: xp.clip(x, -xp.abs(a), xp.abs(b)), (4, 3), (3,), (4, 1)),
    "where": case(lambda x, y: xp.where(xp.real(x) > 0, xp.exp(x), x * y), *BROADCAST),
    "where, nested": real_case(
        lambda x, y: xp.where(x > y, xp.where(x > 0, xp.sin(x * y), y / 2), xp.sum(xp.exp(x), axis=0)), (4, 3), (3,)
    ),
    "where, of joined views": real_case(
        lambda x: xp.where(xp.reshape(x, (3, 2)) > 0, xp.concat([xp.exp(x[:1, :]), xp.sin(x[1:, :])]).T, 0.0)
    ),
    "where, of slices and gathers": real_case(
        lambda x: [
            xp.where(x[1:, :] > 0, (y := xp.exp(x))[1:, :], xp.flip(y)[:-1, :]),
            xp.where(x[0, :] > 0, xp.take(y, ints([1, 1, 0], x), axis=0), y),
            xp.where(x > 0, assigned((0, ...))(xp.sin(x), xp.cos(x[1, :])), 0.0),
        ],
        (3, 4),
    ),
    "extra.erf": real_case(extra.erf),
    "extra.erfc": real_case(extra.erfc),
    # special
    **{f"special.{name}": case(getattr(special, name), low=-2.0, high=2.0) for name in ("erf", "erfc", "ndtr")},
    **{f"special.{name}": real_case(getattr(special, name), low=-4.0, high=4.0) for name in ("expit", "log_expit")},
    "special.log_ndtr": real_case(special.log_ndtr, low=-12.0, high=4.0),
    "special.digamma": real_case(special.digamma, **POSITIVE),
    "special.polygamma": real_case(lambda x: special.polygamma(1, x), low=1.0, high=3.0),
    "special.entr": real_case(special.entr, **POSITIVE),
    "special.logit": real_case(special.logit, (9,), low=0.05, high=0.6),
    "special.rel_entr": real_case(special.rel_entr, *BROADCAST, **POSITIVE),
    "special.xlogy": case(special.xlogy, *BROADCAST, **POSITIVE),
    "special.softmax": real_case(lambda x: special.softmax(x, axis=1)),
    "special.log_softmax": real_case(lambda x: special.log_softmax(x, axis=0)),
    "special.logsumexp": case(lambda x: special.logsumexp(x, axis=1)),
    "special.logsumexp, weighted": real_case(lambda x, b: special.logsumexp(x, 0, b, return_sign=True), (2, 3), (2, 3)),
    # Reductions and scans
    "sum": case(lambda x: (xp.sum(x), xp.sum(x, axis=(0, 2)), xp.sum(x, axis=1, keepdims=True)), (2, 3, 2)),
    "prod": case(lambda x: (xp.prod(x, axis=(2, 0)), xp.prod(x, axis=1, keepdims=True)), (2, 3, 2)),
    "mean": case(lambda x: (xp.mean(x), xp.mean(x, axis=0))),
    "max": real_case(lambda x: (xp.max(x), xp.max(x, axis=1), xp.max(x, axis=0, keepdims=True))),
    "min": real_case(lambda x: (xp.min(x), xp.min(x, axis=1))),
    "var": real_case(lambda x: xp.var(x, axis=1, correction=1)),
    "std": real_case(lambda x: xp.std(x, axis=1, keepdims=True)),
    "cumulative_sum": case(lambda x: xp.cumulative_sum(x, axis=1, include_initial=True)),
    "cumulative_prod": case(lambda x: xp.cumulative_prod(x, axis=1, include_initial=True), (2, 5)),
    "diff": case(lambda x, y: xp.diff(x, n=2, prepend=y, append=y), (2, 3), (2, 1)),
    # Shapes, copies and creation
    "asarray": case(lambda x: xp.asarray(x, copy=True)),
    "asarray, to another device": case(lambda x: xp.asarray(xp.sin(x.to_device(other_device(x))), device=x.device)),
    "asarray, of a list": case(lambda x, y: xp.asarray([[x, 2.0], [y, x]], dtype=x.dtype, device=x.device), (), ()),
    "from_dlpack": case(xp.from_dlpack),
    "astype": real_case(lambda x: xp.astype(x, xp.result_type(x, 1j)) * (1 + 2j)),
    "broadcast_to": case(lambda x: xp.broadcast_to(x, (2, 2, 4, 3)), (2, 1, 3)),
    "broadcast_arrays": case(xp.broadcast_arrays, *BROADCAST),
    "concat": case(lambda x, y: (xp.concat([x, y, x], axis=1), xp.concat([y, x], axis=None)), (2, 3), (2, 1)),
    "stack": case(lambda x, y: xp.stack([x, y, x], axis=1), (2, 3), (2, 3)),
    "unstack": case(lambda x: xp.unstack(x, axis=1)),
    "expand_dims": case(lambda x: xp.expand_dims(x, axis=1)),
    "squeeze": case(lambda x: xp.squeeze(x, axis=1), (2, 1, 3)),
    "flip": case(lambda x: (xp.flip(x), xp.flip(x, axis=1))),
    "moveaxis": case(lambda x: xp.moveaxis(x, 0, 2), (2, 3, 4)),
    "permute_dims": case(lambda x: xp.permute_dims(x, (2, 0, 1)), (2, 3, 4)),
    "matrix_transpose": case(xp.matrix_transpose, TALL),
    "reshape": case(lambda x: xp.reshape(x.T, (-1,))),
    "repeat": case(lambda x: xp.repeat(x, 2, axis=1)),
    "repeat, by counts": case(lambda x: xp.repeat(x, ints([2, 0, 1], x), axis=1), value_dependent=True),
    "roll": case(lambda x: (xp.roll(x, 2), xp.roll(x, (1, -1), axis=(0, 1)))),
    "tile": case(lambda x: xp.tile(x, (2, 1, 2))),
    "meshgrid": case(xp.meshgrid, (2,), (3,)),
    "tril": case(lambda x: xp.tril(x, k=1), WIDE),
    "triu": case(xp.triu, TALL),
    "extra.pad": case(lambda x: [extra.pad(x, (1, 3), mode) for mode in ("edge", "reflect", "symmetric", "wrap")]),
    "extra.pad, constant": case(lambda x, fill: extra.pad(x, 1, constant_values=fill), (2, 3), ()),
    "extra.check": case(checked),
    # Indexing
    "__getitem__": case(lambda x: (x[1, 2], x[::-1, None, 1:], x[..., ::2], x[0:0, :])),
    "__getitem__, tiles and gaps": case(lambda x: (x[0, :2], x[0, 3], x[2:, 1], x[2:, 2:]), (4, 4)),
    "__getitem__, many overlaps": case(lambda x: [x[start : start + 3] for start in range(11)], (13,)),
    "__getitem__, repeats": case(lambda x: (x[ints([1, 1, 0], x), ints([[2], [-1]], x)], x[ints([0, 0], x), 1], x)),
    "__getitem__, mask": case(lambda x: x[xp.real(x) > 0], value_dependent=True),
    "__setitem__": case(assigned((slice(None), slice(None, None, -2))), (2, 3), (2,)),
    "__setitem__, element": case(assigned((1, 1)), (2, 3), ()),
    "__setitem__, mask": case(assigned(lambda x: xp.real(x) > 0), (2, 3), ()),
    "__setitem__, mask with many values": case(
        assigned(lambda x: ints([True, False, True], x)), (3,), (2,), value_dependent=True
    ),
    "__setitem__, repeats": case(written(assign_repeats), (3,), (3,)),
    "__setitem__, through views": case(written(write_through_views), (3, 2), (2,)),
    **{
        name: case(written(getattr(xp.Array, name)), (2, 3), (3,), **POSITIVE)
        for name in ("__iadd__", "__isub__", "__imul__", "__itruediv__", "__ipow__")
    },
    "__ifloordiv__": real_case(lambda x, y: x * written(xp.Array.__ifloordiv__)(x, y), (2, 3), (3,), **POSITIVE),
    "__imod__": real_case(written(xp.Array.__imod__), (2, 3), (3,), **POSITIVE),
    "__imatmul__": case(written(xp.Array.__imatmul__), (2, 3), (3, 3)),
    "take": case(lambda x: xp.take(x, ints([2, 0, 2, -1], x), axis=1)),
    "take_along_axis": case(lambda x: xp.take_along_axis(x, ints([[2, 2], [0, 1]], x))),
    "sort": real_case(lambda x: (xp.sort(x), xp.sort(x, axis=0, descending=True))),
    **{
        name: real_case(lambda x, name=name: xp.tree.leaves(getattr(xp, name)(x))[0], value_dependent=True)
        for name in ("unique_all", "unique_counts", "unique_inverse", "unique_values")
    },
    "extra.index_add": case(lambda x, y: extra.index_add(x, ints([2, 0, 2], x), y, axis=1), (2, 3), (3,)),
    "extra.index_set": case(lambda x, y: extra.index_set(x, ints([2, 0], x), y, axis=1), (2, 3), (2, 2)),
    "extra.index_max": real_case(lambda x, y: extra.index_max(x, ints([2, 0, 2], x), y, axis=1), (2, 3), (2, 3)),
    "extra.index_min": real_case(lambda x, y: extra.index_min(x, ints([1, 1, 0], x), y), (2,), (3,)),
    "extra.top_k": real_case(lambda x: extra.top_k(x, 2).values),
    "extra.median": real_case(lambda x: extra.median(x, axis=0), (4, 2)),
    "extra.quantile": real_case(lambda x, q: extra.quantile(x, q * q), (5,), (2,)),
    "extra.histogram": real_case(lambda x, w: extra.histogram(x, 3, (-1, 1), weights=w)[0], (5,), (5,)),
    "extra.interp": real_case(lambda x, knots, y: extra.interp(x, xp.sort(knots), y), (6,), (4,), (4,)),
    "extra.solve_triangular": case(lambda a, b: extra.solve_triangular(a + 2.0, b, "C"), (3, 3), (3,)),
    "extra.lstsq": case(lambda a, b: [extra.lstsq(a, b)[at] for at in (0, 1, 3)], (4, 2), (4,)),
    "extra.dynamic_slice": case(lambda x: extra.dynamic_slice(x, (ints(1, x), 0), (2, 2)), (4, 3)),
    "extra.dynamic_update_slice": case(lambda x, y: extra.dynamic_update_slice(x, y, (ints(1, x), 0)), (4, 3), (2, 2)),
    "extra.bincount": case(lambda w: extra.bincount(ints([1, 3, 1], w), w, length=4), (3,)),
    # Products
    **{
        f"matmul, {left} by {right}": case(xp.matmul, left, right)
        for left, right in [
            ((2, 3), (3, 4)),
            ((3,), (3,)),
            ((2, 3), (3,)),
            ((3,), (3, 2)),
            ((2, 2, 3), (3, 4)),
            ((2, 2, 3), (3,)),
            ((3,), (2, 3, 4)),
            ((2, 3), (2, 3, 4)),
            ((2, 1, 2, 3), (3, 3, 2)),
        ]
    },
    "matmul, one weight many times": real_case(recurrence, (6, 2, 3), (3, 3), (3, 3)),
    "tensordot": case(lambda x, y: xp.tensordot(x, y, axes=((0, 2), (1, 0))), (2, 3, 4), (4, 2)),
    "vecdot": case(xp.vecdot, (2, 3), (3,)),
    "extra.einsum": case(lambda x, y, z: extra.einsum("bii,ij,jk->kb", x, y, z), SQUARE, (3, 2), (2, 2)),
    # linalg
    "linalg.cholesky": case(lambda x: linalg.cholesky(positive_definite(x)), SQUARE),
    "linalg.cholesky, one triangle": case(lambda x: linalg.cholesky(spread(x), upper=True), SQUARE),
    "linalg.cross": case(linalg.cross, (2, 3), (3,)),
    **{f"linalg.det, {size}": case(linalg.det, (2, size, size)) for size in (1, 2, 3, 4)},
    "linalg.diagonal": case(lambda x: linalg.diagonal(x, offset=1), WIDE),
    "linalg.eig": case(lambda x: eig(spread(x)), SQUARE),
    "linalg.eig, conjugate pairs": real_case(lambda x: eig(x + 4.0 * xp.roll(identity(x), 1, axis=0)), (3, 3)),
    "linalg.eigh": case(eigh, SQUARE),
    "linalg.eigvals": case(lambda x: by_real_part(linalg.eigvals(spread(x))), SQUARE),
    "linalg.eigvalsh": case(lambda x: linalg.eigvalsh(spread(x)), SQUARE),
    "linalg.inv": case(lambda x: linalg.inv(regular(x)), SQUARE),
    "linalg.matrix_norm": case(
        lambda x: [linalg.matrix_norm(x, ord=order) for order in ("fro", "nuc", 1, -1, 2, -2, xp.inf, -xp.inf)], TALL
    ),
    "linalg.matrix_power": case(lambda x: [linalg.matrix_power(regular(x) / 3, n) for n in (-2, 0, 3)], SQUARE),
    "linalg.outer": case(linalg.outer, (2,), (3,)),
    **{f"linalg.pinv, {shape}": case(lambda x: linalg.pinv(spread(x)), shape) for shape in (TALL, WIDE)},
    "linalg.pinv, low rank": case(lambda x, y: linalg.pinv(spread(x) @ spread(y), rtol=1e-4), (4, 2), (2, 3)),
    "linalg.pinv, truncated": case(lambda x: linalg.pinv(spread(x), rtol=0.5), (4, 3)),
    **{f"linalg.qr, {shape}": case(lambda x: linalg.qr(spread(x)), shape) for shape in (SQUARE, TALL, WIDE)},
    "linalg.qr, complete": case(complete_qr, TALL),
    "linalg.slogdet": case(lambda x: linalg.slogdet(regular(x)), SQUARE),
    "linalg.solve": case(lambda a, b: linalg.solve(regular(a), b), SQUARE, (2, 1, 3, 2)),
    "linalg.solve, vector": case(lambda a, b: linalg.solve(regular(a), b), SQUARE, (3,)),
    "linalg.svd": case(lambda x: svd(x, False), SQUARE),
    "linalg.svd, thin": case(lambda x: svd(x, False), TALL),
    **{f"linalg.svd, full {shape}": case(lambda x: svd(x, True), shape) for shape in (TALL, WIDE)},
    "linalg.svdvals": case(linalg.svdvals, WIDE),
    "linalg.trace": case(lambda x: linalg.trace(x, offset=-1), TALL),
    "linalg.vector_norm": case(
        lambda x: [linalg.vector_norm(x, axis=1, ord=order) for order in (2, 1, 0, 3, 0.5, -1, xp.inf, -xp.inf)]
    ),
    # fft
    **{
        f"fft.{name}": make(lambda x, f=f: (f(x), f(x, n=5, norm="ortho"), f(x, n=2, axis=0, norm="forward")), (3, 4))
        for make, names in ((complex_case, ("fft", "ifft", "irfft", "hfft")), (real_case, ("rfft", "ihfft")))
        for name, f in zip(names, map(vars(fft).get, names))
    },
    **{
        f"fft.{name}": make(lambda x, f=f: (f(x), f(x, s=(2, 5), axes=(2, 0), norm="ortho")), (3, 2, 4))
        for make, names in ((complex_case, ("fftn", "ifftn", "irfftn")), (real_case, ("rfftn",)))
        for name, f in zip(names, map(vars(fft).get, names))
    },
    "fft.fftshift": case(fft.fftshift),
    "fft.ifftshift": case(fft.ifftshift),
}

# Functions that take no floating-point array, give none, or give one that does not depend on its values.
WITHOUT_GRADIENT = """
    all any argmax argmin argsort count_nonzero isin nonzero searchsorted linalg.matrix_rank
    equal not_equal greater greater_equal less less_equal isfinite isinf isnan signbit
    logical_and logical_not logical_or logical_xor
    bitwise_and bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor
    arange empty empty_like eye full full_like linspace ones ones_like zeros zeros_like fft.fftfreq fft.rfftfreq
    __array_namespace_info__ broadcast_shapes can_cast finfo iinfo isdtype result_type
    default_device strictness synchronize to_native to_numpy extra.is_tracing
    extra.is_mapping
    extra.is_compiling extra.is_differentiated extra.lanes_sharing
    debug_nans restrict extra.errstate extra.as_one_op extra.callback extra.debug_print from_native
    custom_jvp custom_vjp grad hessian jacobian jit jvp stop_gradient value_and_grad vjp vmap
    cond fori_loop remat scan while_loop
"""


def sample(row, kind, rng, dtype=None, device=None):
    """Arguments for a row."""
    arrays = [rng.uniform(row.low, row.high, shape) for shape in row.shapes]
    if kind == "complex":
        arrays = [each + 1j * rng.uniform(0.1, 0.6, each.shape) * rng.choice([-1, 1], each.shape) for each in arrays]
    return [xp.asarray(np.asarray(each), dtype=dtype, device=device) for each in arrays]
