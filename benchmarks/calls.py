"""A small call of every public function, operator, attribute and form of index, by family.

Each is source text that runs on NumPy's namespace and on xparray's, with the names that `operands` gives.
"""

import numpy as np


def operands(xp):
    """Vectors have 16 elements and matrices are 4 by 4. Floating-point arrays are double precision."""
    rng = np.random.default_rng(0)
    x, y, a, b = rng.uniform(0.1, 0.9, 16), rng.uniform(0.1, 0.9, 16), rng.random((4, 4)), rng.random((4, 4))
    values = {
        "x": x,
        "y": y,
        "big": 1 + x,
        "ordered": np.sort(x),
        "single": x.astype(np.float32),
        "z": x + 1j * y,
        "i": rng.integers(1, 9, 16),
        "j": rng.integers(1, 4, 16),
        "mask": x < 0.5,
        "other_mask": y < 0.5,
        "a": a,
        "b": b,
        "c": a + 1j * b,
        "definite": a @ a.T + np.eye(4),
        "grid_mask": a < 0.5,
        "order": np.argsort(a),
        "row": a[:1].copy(),
        "t": rng.random((2, 3, 4)),
        "u": x[:3].copy(),
        "v": y[:4].copy(),
        "indices": np.array([3, 0, 2, 1]),
        "chosen": y[x < 0.5],
        "scalar": np.array(0.5),
        "position": np.array(2),
        # Updating by these, over and over, keeps the values ordinary.
        "unit": np.ones(16),
        "int_unit": np.ones(16, np.int64),
        "identity": np.eye(4),
    }
    return {"xp": xp, "host": x.copy()} | {name: xp.asarray(value) for name, value in values.items()}


def _calls(names, arguments):
    return [f"xp.{name}({arguments})" for name in names.split()]


def _lines(text):
    return [call.strip() for line in text.strip().splitlines() for call in line.split(";")]


_ARITHMETIC = ["+", "-", "*", "/", "//", "%", "**"]
_BITWISE = ["&", "|", "^", "<<", ">>"]
_COMPARISONS = ["==", "!=", "<", "<=", ">", ">="]

CALLS = {
    "elementwise": [
        *_calls("abs acos asin asinh atan atanh ceil cos cosh exp expm1 floor isfinite isinf isnan log log10", "x"),
        *_calls("log1p log2 negative positive reciprocal round sign signbit sin sinh sqrt square tan tanh trunc", "x"),
        *_calls("add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal", "x, y"),
        *_calls("logaddexp maximum minimum multiply nextafter not_equal pow remainder subtract", "x, y"),
        *_calls("bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor", "i, j"),
        *_calls("logical_and logical_or logical_xor", "mask, other_mask"),
        *_lines("""
            xp.acosh(big); xp.conj(z); xp.bitwise_invert(i); xp.logical_not(mask); xp.maximum(x, 0.0)
            xp.clip(x, 0.2, 0.8); xp.clip(x, min=0.2); xp.clip(x, y, big); xp.where(mask, x, y); xp.where(mask, x, 0.0)
            xp.astype(x, xp.float32); xp.astype(x, xp.float64, copy=False)
        """),
    ],
    "operator": [
        *(call for sign in _ARITHMETIC for call in (f"x {sign} y", f"x {sign} 2.0", f"2.0 {sign} x")),
        *(call for sign in _BITWISE for call in (f"i {sign} j", f"i {sign} 2", f"2 {sign} i")),
        *(call for sign in _COMPARISONS for call in (f"x {sign} y", f"x {sign} 0.5")),
        *_lines("-x; +x; abs(x); ~mask; mask & other_mask; x * 2; x ** 2; i + 1; a + v; x + single; a @ b; a @ v"),
    ],
    "in place": [
        *(f"x {sign}= unit" for sign in _ARITHMETIC),
        *(f"i {sign}= int_unit" for sign in _BITWISE),
        *_lines("x += 1.0; x *= 1.0; i += 1; a += v; a @= identity"),
    ],
    "attribute": _lines("""
        x.dtype; x.device; x.shape; x.ndim; x.size; x.to_device(x.device); x.__array_namespace__()
        x.__dlpack__(); x.__dlpack_device__(); x.__array__(); x.__copy__(); list(v); repr(v); format(scalar, ".3f")
        bool(scalar); int(position); float(scalar); complex(scalar); range(position)
    """),
    "indexing": _lines("""
        x[3]; x[-1]; x[position]; x[2:9]; x[::2]; x[::-1]; x[...]; x[:, None]; x[None, :]; scalar[()]
        a[1, 2]; a[1, :]; a[:, 1]; a[:, 1:3]; a[1:, :-1]; t[..., 0]; t[0, ...]; t[..., None]
        x[mask]; a[grid_mask]; x[indices]; a[indices, indices]; a[1, indices]
        xp.take(x, indices); xp.take(a, indices, axis=1); xp.take_along_axis(a, order, axis=1)
    """),
    "assignment": _lines("""
        x[3] = 1.0; x[3] = scalar; x[position] = 1.0; x[2:9] = 0.0; x[2:6] = v; x[::2] = 0.0; x[...] = y; x[:] = 0
        a[1, 2] = 1.0; a[1, :] = v; a[:, 1] = v; a[1:, :] = v; t[..., 0] = 0.0; a[None, ...] = b
        x[mask] = 1.0; x[mask] = chosen; a[grid_mask] = 0.0; x[2:6] += v
    """),
    "view": _lines("""
        a.T; t.mT; xp.matrix_transpose(t); xp.permute_dims(t, (2, 0, 1)); xp.moveaxis(t, 0, -1)
        xp.reshape(x, (4, 4)); xp.reshape(a, (-1,)); xp.expand_dims(x, axis=0); xp.squeeze(row, axis=0)
        xp.flip(x); xp.flip(a, axis=1); xp.broadcast_to(v, (4, 4)); xp.broadcast_arrays(a, v); xp.unstack(a)
        xp.real(z); xp.imag(z)
    """),
    "joining": _lines("""
        xp.concat([x, y]); xp.concat([a, b], axis=1); xp.stack([x, y]); xp.stack([x, y], axis=1)
        xp.repeat(x, 2); xp.repeat(x, j); xp.roll(x, 1); xp.roll(a, 1, axis=0); xp.tile(x, (2,))
    """),
    "reduction": [
        *_calls("sum prod max min mean var std argmax argmin cumulative_sum cumulative_prod diff", "x"),
        *_calls("sum prod max min mean var std argmax argmin cumulative_sum cumulative_prod diff", "a, axis=0"),
        *_calls("all any count_nonzero", "mask"),
        *_calls("all any count_nonzero", "grid_mask, axis=1"),
        *_lines("""
            xp.sum(i); xp.sum(single, dtype=xp.float64); xp.sum(t, axis=(0, 2)); xp.max(a, axis=-1, keepdims=True)
        """),
    ],
    "ordering": [
        *_calls("sort argsort", "x"),
        *_calls("sort argsort", "a, axis=0"),
        *_calls("unique_all unique_counts unique_inverse unique_values", "i"),
        *_lines("xp.searchsorted(ordered, y); xp.searchsorted(ordered, 0.5); xp.nonzero(mask); xp.isin(i, j)"),
    ],
    "creation": [
        *_calls("empty zeros ones", "(4, 4)"),
        *_calls("empty zeros ones", "16, dtype=xp.float32"),
        *_calls("empty_like zeros_like ones_like", "x"),
        *_lines("""
            xp.full((4, 4), 2.0); xp.full_like(x, 2.0); xp.zeros(16, dtype=x.dtype, device=x.device)
            xp.arange(16); xp.arange(2, 16, 2); xp.arange(0.0, 1.0, 0.125); xp.linspace(0.0, 1.0, 16); xp.eye(4)
            xp.tril(a); xp.triu(a, k=1); xp.meshgrid(u, v)
            xp.asarray(1.0); xp.asarray(3); xp.asarray([1.0, 2.0]); xp.asarray([[1, 2], [3, 4]])
            xp.asarray([1, 2], dtype=xp.float32); xp.asarray(host); xp.asarray(x); xp.asarray(x, copy=True)
            xp.asarray(x, dtype=xp.float32); xp.from_dlpack(host)
        """),
    ],
    "dtype query": _lines("""
        xp.result_type(x, single); xp.result_type(xp.int8, xp.int32); xp.result_type(x, 1.0)
        xp.can_cast(xp.float32, xp.float64); xp.isdtype(x.dtype, "real floating")
        xp.isdtype(x.dtype, ("integral", "real floating")); xp.finfo(x.dtype).eps; xp.iinfo(xp.int32).max
        xp.broadcast_shapes((4, 1), (3,)); xp.__array_namespace_info__().default_dtypes()
    """),
    "linalg": [
        *_calls("matmul tensordot vecdot linalg.matmul linalg.tensordot linalg.vecdot", "a, b"),
        *_calls("linalg.det linalg.slogdet linalg.inv linalg.pinv linalg.eig linalg.eigvals linalg.qr linalg.svd", "a"),
        *_calls("linalg.svdvals linalg.matrix_rank linalg.matrix_norm linalg.diagonal linalg.trace", "a"),
        *_calls("linalg.cholesky linalg.eigh linalg.eigvalsh", "definite"),
        *_lines("""
            xp.linalg.solve(a, v); xp.linalg.cross(u, u); xp.linalg.outer(u, v); xp.linalg.matrix_power(a, 3)
            xp.linalg.matrix_transpose(a); xp.linalg.vector_norm(x); xp.linalg.vector_norm(a, axis=1, ord=1)
        """),
    ],
    "fft": [
        *_calls("fft.fft fft.ifft fft.irfft fft.hfft", "z"),
        *_calls("fft.rfft fft.ihfft fft.fftshift fft.ifftshift", "x"),
        *_calls("fft.fftn fft.ifftn fft.irfftn", "c"),
        *_lines("xp.fft.rfftn(a); xp.fft.rfft(x, n=32); xp.fft.fftfreq(16); xp.fft.rfftfreq(16, d=0.5)"),
    ],
    "extra": _lines("""
        xp.extra.bincount(i); xp.extra.einsum("ij,jk->ik", a, b); xp.extra.pad(a, 1); xp.extra.pad(x, 2, "reflect")
        xp.extra.index_add(x, indices, v); xp.extra.index_set(x, indices, v)
        xp.extra.dynamic_slice(x, (position,), (4,)); xp.extra.dynamic_update_slice(x, v, (position,))
        xp.extra.index_max(x, indices, v); xp.extra.index_min(x, indices, v); xp.extra.top_k(x, 3)
        xp.extra.median(x); xp.extra.quantile(x, 0.3); xp.extra.histogram(x); xp.extra.interp(x, ordered, y)
        xp.extra.lstsq(a, v)[0]; xp.extra.solve_triangular(definite, v)
    """),
}

# NumPy spells these otherwise. In the rest of `extra` it only lacks the prefix.
_IN_NUMPY = {
    "xp.extra.index_add(x, indices, v)": "xp.add.at(copy := x.copy(), indices, v) or copy",
    "xp.extra.index_max(x, indices, v)": "xp.maximum.at(copy := x.copy(), indices, v) or copy",
    "xp.extra.index_min(x, indices, v)": "xp.minimum.at(copy := x.copy(), indices, v) or copy",
    "xp.extra.top_k(x, 3)": "x[(top := xp.argsort(-x)[:3])], top",
    "xp.extra.lstsq(a, v)[0]": "xp.linalg.lstsq(a, v)[0]",
    "xp.extra.solve_triangular(definite, v)": "xp.linalg.solve(xp.triu(definite), v)",
    "xp.extra.index_set(x, indices, v)": "(copy := x.copy()).put(indices, v) or copy",
    "xp.extra.dynamic_slice(x, (position,), (4,))": "x[position : position + 4].copy()",
    "xp.extra.dynamic_update_slice(x, v, (position,))": "xp.concat([x[:position], v, x[position + 4 :]])",
}


def in_numpy(call):
    return _IN_NUMPY.get(call, call.replace("xp.extra.", "xp."))
