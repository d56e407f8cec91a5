"""The cases of linear algebra and the Fourier transforms. See cases.py."""

import numpy as np

from conformance.cases import CASES, accumulator, case
from conformance.drawing import call
from conformance.standard import REAL_FLOATING, as_complex, as_real

__all__ = ["CASES"]

_PRODUCT = {"ulps": 16, "scale": 32}
_FACTORED = {"ulps": 256, "scale": 8}


def _batch(d):
    return d.shape(0, 2)


def _matrices(d, least=0):
    return d.array((*_batch(d), d.size(least), d.size(least)))


def _adjoint(x):
    return np.conj(x.mT)


def _well_conditioned(d, shape, dtype=None):
    x = d.array(shape, dtype)
    return x / 16 + 2 * np.eye(*shape[-2:], dtype=x.dtype)


def _square(d):
    size = d.size()
    return _well_conditioned(d, (*_batch(d), size, size))


def _positive_definite(d):
    x = _square(d)
    return (x + _adjoint(x)) / 2


def _pair(d, shape1, shape2):
    return [d.array(shape, dtype) for shape, dtype in zip((shape1, shape2), d.dtype_pair())]


@case("matmul linalg.matmul", **_PRODUCT)
def _multiplied(d):
    batch, inner = _batch(d), d.size()
    first = d.choice((*d.narrowed(batch), d.size(), inner), (inner,))
    second = d.choice((*d.narrowed(batch), inner, d.size()), (inner,))
    return call(*_pair(d, first, second))


@case("tensordot linalg.tensordot", **_PRODUCT)
def _contracted(d):
    shared = d.shape(0, 2)
    x1, x2 = _pair(d, d.shape(0, 2) + shared, shared + d.shape(0, 2))
    count = len(shared)
    if d.flag():
        return call(x1, x2, axes=count)
    axes1, axes2 = d.distinct_axes(x1.ndim, count), d.distinct_axes(x2.ndim, count)
    x1, x2 = np.moveaxis(x1, range(x1.ndim - count, x1.ndim), axes1), np.moveaxis(x2, range(count), axes2)
    return call(x1, x2, axes=(d.choice(list, tuple)(axes1), axes2))


def _vectors(d, length):
    before, after = d.shape(0, 1), d.shape(0, 2)
    shapes = [(*d.narrowed(before), length, *(d.choice(size, 1) for size in after)) for _ in range(2)]
    return call(*_pair(d, *shapes), axis=-1 - len(after))


case("vecdot linalg.vecdot", **_PRODUCT)(lambda d: _vectors(d, d.size()))
case("linalg.cross", **_PRODUCT)(lambda d: _vectors(d, 3))
case("linalg.outer", ulps=4)(lambda d: call(*_pair(d, (d.size(),), (d.size(),))))
case("matrix_transpose linalg.matrix_transpose")(lambda d: call(_matrices(d)))
case("linalg.diagonal")(lambda d: call(_matrices(d), offset=d.integer(-6, 6)))
case("linalg.cholesky", **_FACTORED)(lambda d: call(_positive_definite(d), upper=d.flag()))
case("linalg.det linalg.inv linalg.slogdet", **_FACTORED)(lambda d: call(_square(d) * d.choice(1, -1)))
case("linalg.matrix_power", **_FACTORED)(lambda d: call(_square(d), d.integer(-3, 6)))
case("linalg.svdvals", **_FACTORED)(lambda d: call(_matrices(d)))
case("linalg.eigvalsh", canonical=np.sort, **_FACTORED)(lambda d: call(_positive_definite(d)))


@case("linalg.trace", **_PRODUCT)
def _traced(d):
    x = _matrices(d)
    return call(x, offset=d.integer(-6, 6), dtype=accumulator(d, x))


@case("linalg.solve", **_FACTORED)
def _system(d):
    batch, size, (first, second) = _batch(d), d.size(), d.dtype_pair()
    right = d.choice((*d.narrowed(batch), size, d.size()), (size,))
    return call(_well_conditioned(d, (*d.narrowed(batch), size, size), first), d.array(right, second))


def _rebuilt_from_eigh(values, vectors):
    return np.sort(values), (vectors * values[..., None, :]) @ _adjoint(vectors), _adjoint(vectors) @ vectors


def _power_sums(values):
    """These fix a set of eigenvalues whatever their order."""
    return np.stack([np.sum((values / 2) ** power, axis=-1) for power in range(1, 6)])


def _rebuilt_from_eig(values, vectors):
    return _power_sums(values), (vectors * values[..., None, :]) @ np.linalg.inv(vectors)


def _rebuilt_from_qr(q, r):
    return q @ r, _adjoint(q) @ q, np.tril(r, -1)


def _rebuilt_from_svd(u, s, vh):
    rank = s.shape[-1]
    return s, (u[..., :rank] * s[..., None, :]) @ vh[..., :rank, :], _adjoint(u) @ u, vh @ _adjoint(vh)


def _eig(x):
    return tuple(part.astype(as_complex(x.dtype.name)) for part in np.linalg.eig(x))


def _separated(d):
    """Eigenvalues far enough apart for the eigenvectors to be well conditioned."""
    x = _square(d)
    return call(x + np.diag(np.arange(x.shape[-1])).astype(x.dtype))


case("linalg.eigh", canonical=_rebuilt_from_eigh, **_FACTORED)(lambda d: call(_positive_definite(d)))
case("linalg.eig", _eig, canonical=_rebuilt_from_eig, **_FACTORED)(_separated)
case("linalg.eigvals", lambda x: _eig(x)[0], canonical=_power_sums, **_FACTORED)(_separated)
case("linalg.qr", canonical=_rebuilt_from_qr, **_FACTORED)(
    lambda d: call(_matrices(d), mode=d.choice("reduced", "complete"))
)
case("linalg.svd", canonical=_rebuilt_from_svd, **_FACTORED)(lambda d: call(_matrices(d), full_matrices=d.flag()))


def _rank(x, rtol):
    values = np.linalg.svdvals(x)
    rtol = max(x.shape[-2:]) * np.finfo(x.dtype).eps if rtol is None else rtol
    return np.sum(values > np.asarray(rtol)[..., None] * values[..., :1], axis=-1)


@case("linalg.matrix_rank", _rank)
@case("linalg.pinv", ulps=1024, scale=64)
def _graded(d):
    """Singular values near 2 and, for some matrices, one near 0.03, which a large `rtol` drops."""
    batch = _batch(d)
    x = _well_conditioned(d, (*batch, d.size(), d.size()))
    x[..., :1, :] /= d.choice(1, 64)
    each = d.rng.choice([1e-4, 0.2], d.narrowed(batch)).astype(as_real(x.dtype.name))
    return call(x, rtol=d.choice(None, 0.2, np.asarray(each)))


@case("linalg.matrix_norm", **_FACTORED)
def _matrix_norm(d):
    order = d.choice("fro", "nuc", 1, 2, np.inf, -1, -2, -np.inf, 1.0)
    return call(_matrices(d, least=0 if order == "fro" else 1), keepdims=d.flag(), ord=order)


def _vector_norm(x, axis, keepdims, ord):
    sizes = np.asarray(np.abs(x))
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(sizes, axis, keepdims=keepdims)
    total = np.sum(sizes**ord if ord else (sizes != 0).astype(sizes.dtype), axis, keepdims=keepdims)
    return total ** (1 / ord) if ord else total


@case("linalg.vector_norm", _vector_norm, ulps=64)
def _normed(d):
    order = d.choice(2, 1, np.inf, 0, -1, -2, -np.inf, 3, 0.5, 2.0)
    x = d.array(d.shape(least=int(abs(order) == np.inf)))
    return call(x, axis=d.axes(x.ndim), keepdims=d.flag(), ord=order)


# Fourier transforms

_SPECTRUM = {"ulps": 16, "scale": 128}


def _norm(d):
    return d.choice("backward", "ortho", "forward")


@case("fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft", **_SPECTRUM)
def _signal(d):
    shape = list(d.shape(1))
    axis = d.axis(len(shape))
    shape[axis] = d.integer(2, 9)
    return call(d.array(tuple(shape)), n=d.choice(None, d.integer(1, 9)), axis=axis, norm=_norm(d))


@case("fft.fftn fft.ifftn fft.rfftn fft.irfftn", **_SPECTRUM)
def _volume(d):
    x = d.array(d.shape(1, least=2))
    if d.flag():
        return call(x, norm=_norm(d))
    axes = d.distinct_axes(x.ndim, d.integer(1, x.ndim))
    # The last size is never -1, which NumPy's irfftn misreads; test_traps.py has that case.
    sizes = [*(d.choice(d.integer(1, 6), -1) for _ in axes[1:]), d.integer(1, 6)]
    return call(x, s=d.choice(None, sizes, tuple(sizes)), axes=d.choice(list, tuple)(axes), norm=_norm(d))


def _frequencies(d):
    return call(d.integer(1, 9), d=d.choice(1.0, 0.1, 3), dtype=d.choice(None, np.dtype(d.dtype(REAL_FLOATING))))


case("fft.fftfreq", lambda n, d, dtype: np.fft.fftfreq(n, d).astype(dtype), ulps=4)(_frequencies)
case("fft.rfftfreq", lambda n, d, dtype: np.fft.rfftfreq(n, d).astype(dtype), ulps=4)(_frequencies)


@case("fft.fftshift fft.ifftshift")
def _shifted(d):
    x = d.array(d.shape(1))
    return call(x, axes=d.axes(x.ndim) or None)
