"""Programs beyond the yardstick, in the standard alone, which keep the compiler general. Run by ``jit --more``."""

import math

import numpy as np

MORE_WORKLOADS = {}


def program(*shapes, dtype=np.float32):
    """Register a function of arrays with these shapes: uniform from 0.1 to 1, or integers below 200."""

    def make_inputs(rng):
        if np.dtype(dtype).kind == "f":
            return [rng.uniform(0.1, 1.0, shape).astype(dtype) for shape in shapes]
        return [rng.integers(0, 200, shape).astype(dtype) for shape in shapes]

    def register(function):
        MORE_WORKLOADS[function.__name__] = function, make_inputs
        return function

    return register


@program((8192, 768), 768, 768)
def layer_norm(xp, x, gain, bias):
    return (x - xp.mean(x, axis=-1, keepdims=True)) / xp.sqrt(xp.var(x, axis=-1, keepdims=True) + 1e-5) * gain + bias


@program((32, 64, 56, 56), 64)
def batch_norm(xp, x, gain):
    mean, variance = xp.mean(x, axis=(0, 2, 3), keepdims=True), xp.var(x, axis=(0, 2, 3), keepdims=True)
    return xp.maximum((x - mean) / xp.sqrt(variance + 1e-5) * gain[:, None, None], xp.zeros_like(x))


@program(4_000_000)
def gelu(xp, x):
    return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@program(1_000_000, 1_000_000, 1_000_000, dtype=np.float64)
def black_scholes(xp, spot, strike, years):
    def normal_cdf(d):
        k = 1 / (1 + 0.2316419 * xp.abs(d))
        series = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
        tail = xp.exp(-0.5 * d * d) * series / math.sqrt(2 * math.pi)
        return xp.where(d > 0, 1 - tail, tail)

    d1 = (xp.log(spot / strike) + 0.065 * years) / (0.3 * xp.sqrt(years))
    return spot * normal_cdf(d1) - strike * xp.exp(-0.02 * years) * normal_cdf(d1 - 0.3 * xp.sqrt(years))


@program((1024, 1024), dtype=np.float64)
def heat_steps(xp, u):
    for _ in range(10):
        around = xp.roll(u, 1, axis=0) + xp.roll(u, -1, axis=0) + xp.roll(u, 1, axis=1) + xp.roll(u, -1, axis=1)
        u = u + 0.1 * (around - 4 * u)
    return u


@program((160, 160, 160))
def laplacian_3d(xp, u):
    sides = u[2:, 1:-1, 1:-1] + u[:-2, 1:-1, 1:-1] + u[1:-1, 2:, 1:-1] + u[1:-1, :-2, 1:-1]
    return sides + u[1:-1, 1:-1, 2:] + u[1:-1, 1:-1, :-2] - 6 * u[1:-1, 1:-1, 1:-1]


@program((2048, 2048), dtype=np.uint8)
def game_of_life(xp, cells):
    alive = cells & 1
    near = sum(xp.roll(alive, (i, j), axis=(0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j)
    return (near == 3) | ((alive == 1) & (near == 2))


@program((1080, 1920, 3))
def separable_blur(xp, image):
    taps = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)
    rows = sum(tap * image[i : 1076 + i, :, :] for i, tap in enumerate(taps))
    return sum(tap * rows[:, i : 1916 + i, :] for i, tap in enumerate(taps))


@program((1080, 1920, 3), dtype=np.uint8)
def sepia(xp, image):
    r, g, b = (xp.astype(image[..., k], xp.float32) for k in range(3))
    mixed = xp.stack([0.25 * r + 0.75 * g, 0.5 * g + 0.25 * b, 0.25 * r + 0.25 * b], axis=-1)
    return xp.astype(xp.clip(mixed, 0.0, 255.0), xp.uint8)


@program((16, 64, 112, 112))
def max_pool(xp, x):
    return xp.max(xp.reshape(x, (16, 64, 56, 2, 56, 2)), axis=(3, 5))


@program((2048, 2048))
def symmetrize(xp, a):
    return (a + a.T) / 2


@program((100_000, 8), (32, 8), dtype=np.float64)
def nearest_centre(xp, points, centres):
    return xp.argmin(xp.sum((points[:, None, :] - centres[None, :, :]) ** 2, axis=-1), axis=1)


@program((50_000, 5), (10, 5), (10, 5), dtype=np.float64)
def mixture_likelihood(xp, x, means, scales):
    each = xp.sum(-0.5 * ((x[:, None, :] - means) / scales) ** 2 - xp.log(scales), axis=-1)
    top = xp.max(each, axis=1, keepdims=True)
    return xp.mean(xp.log(xp.sum(xp.exp(each - top), axis=1)) + top[:, 0])


@program((400_000, 10))
def narrow_softmax(xp, x):
    e = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


@program((1000, 4096))
def column_softmax(xp, x):
    e = xp.exp(x - xp.max(x, axis=0))
    return e / xp.sum(e, axis=0)


@program((8, 8, 256, 64), (8, 8, 256, 64), (8, 8, 256, 64))
def attention(xp, q, k, v):
    scores = xp.where(xp.arange(256)[:, None] >= xp.arange(256), q @ k.mT / 8, -1e9)
    e = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True) @ v


@program((64, 128, 256), (256, 256))
def sequence_linear(xp, x, w):
    return xp.tanh(x @ w / 256)


@program(768, 768, dtype=np.float64)
def mandelbrot(xp, a, b):
    cr, ci = (a[None, :] - 1.0) * 0.7, b[:, None] * 0.4
    zr, zi = cr + 0 * ci, ci + 0 * cr
    for _ in range(30):
        inside = zr * zr + zi * zi < 4
        zr, zi = xp.where(inside, zr * zr - zi * zi + cr, zr), xp.where(inside, 2 * zr * zi + ci, zi)
    return zr * zr + zi * zi


@program((1500, 3), dtype=np.float64)
def lennard_jones(xp, r):
    d = r[:, None, :] - r[None, :, :]
    d = d - xp.round(d)
    inverse6 = (1e-3 / (xp.sum(d * d, axis=-1) + 1e-3)) ** 3
    return xp.sum(xp.where(xp.eye(1500, dtype=xp.bool), 0.0, 4 * (inverse6 * inverse6 - inverse6)))


@program((2000, 4), (2000, 4))
def box_overlap(xp, a, b):
    low, high = xp.maximum(a[:, None, :2], b[None, :, :2]), xp.minimum(a[:, None, 2:] + 1, b[None, :, 2:] + 1)
    shared = xp.prod(xp.clip(high - low, 0.0, None), axis=-1)
    areas = [xp.prod(box[:, 2:] + 1 - box[:, :2], axis=-1) for box in (a, b)]
    return shared / (areas[0][:, None] + areas[1][None, :] - shared)


@program((1_000_000, 3), (1_000_000, 3))
def unit_normals(xp, a, b):
    normal = xp.linalg.cross(a, b + 1)
    return normal / (xp.linalg.vector_norm(normal, axis=-1, keepdims=True) + 1)


@program((200_000, 3, 3), (200_000, 3, 3), dtype=np.float64)
def small_matrices(xp, a, b):
    return a @ b + a


@program(4_000_000, 1024)
def table_lookup(xp, x, table):
    position = x * 1000
    cell = xp.astype(position, xp.int64)
    left = xp.take(table, cell)
    return left + (position - xp.floor(position)) * (xp.take(table, cell + 1) - left)


@program(4_000_000, dtype=np.int64)
def integer_hash(xp, x):
    x = (x ^ (x >> 3)) * 2654435761
    return ((x ^ (x >> 15)) * 40503) % 1_000_003


@program((2000, 2000), dtype=np.float64)
def running_mean(xp, x):
    total = xp.cumulative_sum(x * x, axis=1)
    return (total[:, 20:] - total[:, :-20]) / 20


@program((2000, 2000), dtype=np.float64)
def integral_image(xp, x):
    return xp.cumulative_sum(xp.cumulative_sum(x, axis=0), axis=1)


@program(8_000_000, 8_000_000)
def correlation(xp, x, y):
    return xp.mean((x - xp.mean(x)) * (y - xp.mean(y))) / (xp.std(x) * xp.std(y))


@program((4096, 1000))
def row_argmax(xp, x):
    return xp.argmax(x, axis=1)


@program((20_000, 256), (20_000, 256))
def cosine_similarity(xp, a, b):
    return xp.vecdot(a, b) / (xp.linalg.vector_norm(a, axis=-1) * xp.linalg.vector_norm(b, axis=-1))


@program(1_000_000, 32)
def fir_filter(xp, x, taps):
    return sum(taps[k] * x[k : 1_000_000 - 31 + k] for k in range(32))


@program((8, 512, 8, 64), (512, 32))
def rotary(xp, x, angles):
    even, odd = x[..., ::2], x[..., 1::2]
    cos, sin = xp.cos(angles)[:, None, :], xp.sin(angles)[:, None, :]
    return xp.reshape(xp.stack([even * cos - odd * sin, even * sin + odd * cos], axis=-1), x.shape)


@program((512, 2048), dtype=np.float64)
def power_spectrum(xp, x):
    window = 0.5 - 0.5 * xp.cos(xp.arange(2048, dtype=xp.float64) * (2 * math.pi / 2048))
    return xp.log10(xp.mean(xp.abs(xp.fft.rfft(x * window, axis=-1)) ** 2, axis=0))


@program(16_384, dtype=np.float64)
def split_operator(xp, potential):
    psi, kinetic = xp.exp(1j * potential), xp.exp(-5j * xp.linspace(-0.5, 0.5, 16_384, dtype=xp.float64) ** 2)
    for _ in range(10):
        psi = xp.fft.ifft(kinetic * xp.fft.fft(psi * xp.exp(-0.01j * (potential + xp.abs(psi) ** 2))))
    return psi


@program(200_000)
def histogram(xp, x):
    edges = xp.arange(65, dtype=xp.float32) / 64
    return xp.sum(xp.astype((x[:, None] >= edges[:-1]) & (x[:, None] < edges[1:]), xp.int64), axis=0)


@program((512, 512), (512, 512))
def min_plus(xp, a, b):
    return xp.min(a[:, :, None] + b[None, :, :], axis=1)


@program((32, 3, 256, 256))
def channels_last(xp, x):
    return xp.reshape(xp.permute_dims(x * 255, (0, 2, 3, 1)), (32, -1))


@program((200_000, 32), 32, 200_000, dtype=np.float64)
def logistic_loss(xp, x, w, y):
    z = x @ w / 32
    return xp.mean(xp.logaddexp(xp.zeros_like(z), z) - y * z), x.T @ (1 / (1 + xp.exp(-z)) - y)
