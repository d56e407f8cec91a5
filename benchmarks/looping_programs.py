"""Programs that loop. Each is ``f(xp, flow, *arrays)``, where `flow` is xparray itself or stands for `jax.lax`."""

import numpy as np


def _neighbours(xp, u):
    return xp.roll(u, 1, axis=0) + xp.roll(u, -1, axis=0) + xp.roll(u, 1, axis=1) + xp.roll(u, -1, axis=1)


def pendulum(xp, flow, start):
    def slope(y):
        return xp.stack([y[1], -9.81 * xp.sin(y[0]) - 0.05 * y[1]])

    def step(y, _, h=1e-3):
        k1 = slope(y)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + h / 2 * k2)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3))
        return y, y

    return flow.scan(step, start, length=20_000)[1]


def kalman(xp, flow, motion, sensor, readings):
    def step(state, z):
        mean, cov = motion @ state[0], motion @ state[1] @ motion.T + 0.01 * xp.eye(4)
        gain = xp.linalg.solve(sensor @ cov @ sensor.T + 0.5 * xp.eye(2), sensor @ cov).T
        mean = mean + gain @ (z - sensor @ mean)
        return (mean, cov - gain @ sensor @ cov), mean

    return flow.scan(step, (xp.zeros(4), xp.eye(4)), readings)[1]


def viterbi(xp, flow, transitions, emissions):
    def forward(score, emission):
        options = score[:, None] + transitions
        return xp.max(options, axis=0) + emission, xp.argmax(options, axis=0)

    score, pointers = flow.scan(forward, xp.zeros_like(emissions[0, :]), emissions)
    return flow.scan(lambda state, row: (row[state], state), xp.argmax(score), pointers, reverse=True)[1]


def heat(xp, flow, u):
    return flow.scan(lambda u, _: (u + 0.2 * (_neighbours(xp, u) - 4 * u), None), u, length=1000)[0]


def conjugate_gradient(xp, flow, b):
    def step(state):
        x, r, p, rr = state
        ap = 4.01 * p - _neighbours(xp, p)
        alpha = rr / xp.sum(p * ap)
        r = r - alpha * ap
        new = xp.sum(r * r)
        return x + alpha * p, r, r + new / rr * p, new

    return flow.while_loop(lambda state: state[3] > 1e-20, step, (xp.zeros_like(b), b, b, xp.sum(b * b)))[0]


def gru_sequence(xp, flow, inputs, w, u):
    n = u.shape[0]

    def step(h, x):
        a, b = x @ w, h @ u
        gates = 1 / (1 + xp.exp(-(a[:, : 2 * n] + b[:, : 2 * n])))
        new = xp.tanh(a[:, 2 * n :] + gates[:, :n] * b[:, 2 * n :])
        h = new + gates[:, n:] * (h - new)
        return h, h

    return flow.scan(step, xp.zeros((inputs.shape[1], n), dtype=u.dtype), inputs)[1]


def burgers(xp, flow, u):
    def step(u, _):
        left, right = xp.roll(u, 1), xp.roll(u, -1)
        return u + 0.05 * (0.4 * (left - 2 * u + right) - u * (right - left) / 2), None

    return flow.scan(step, u, length=2000)[0]


def waves(xp, flow, u):
    def step(state, _):
        before, now = state
        return (now, 2 * now - before + 0.2 * (_neighbours(xp, now) - 4 * now)), now[64, :]

    return flow.scan(step, (u, u), length=1000)[1]


def hamiltonian_chains(xp, flow, features, labels, momenta, thresholds):
    def energy(w, p):
        logits = w @ features.T
        return xp.sum(xp.logaddexp(logits, 0.0 * logits) - labels * logits, axis=1) + xp.sum(w * w + p * p, axis=1) / 2

    def leap(_, state):
        w = state[0] + 0.02 * state[1]
        p = state[1] - 0.04 * ((1 / (1 + xp.exp(-w @ features.T)) - xp.tanh(labels) ** 2) @ features + w)
        return w + 0.02 * p, p

    def draw(w, noise):
        proposal = flow.fori_loop(0, 10, leap, (w, noise[0]))
        w = xp.where((energy(*proposal) - energy(w, noise[0]) < 8 * xp.abs(noise[1]))[:, None], proposal[0], w)
        return w, w

    return flow.scan(draw, xp.zeros_like(momenta[0, ...]), (momenta, thresholds))[1]


def adaptive_steps(xp, flow, start):
    def slope(y):
        return xp.stack([y[1], 5 * (1 - y[0] ** 2) * y[1] - y[0]])

    def step(state):
        t, h, y = state
        k1 = slope(y)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + 0.75 * h * k2)
        new = y + h / 9 * (2 * k1 + 3 * k2 + 4 * k3)
        error = xp.max(xp.abs(h / 72 * (6 * k2 - 5 * k1 + 8 * k3 - 9 * slope(new)))) / 1e-9
        t, y = flow.cond(error < 1, lambda: (t + h, new), lambda: (t, y))
        return t, xp.minimum(h * xp.clip(0.9 * error ** (-1 / 3), 0.2, 5.0), 40 - t), y

    return flow.while_loop(lambda state: state[0] < 40 - 1e-9, step, (xp.asarray(0.0), xp.asarray(0.01), start))[2]


def implicit_steps(xp, flow, coupling, start):
    identity = xp.eye(start.shape[0])

    def step(y, _, h=0.01):
        def newton(state):
            z = state[0]
            residual = z - y - h * (coupling @ z - z**3)
            change = xp.linalg.solve(identity - h * (coupling - 3 * identity * z**2), residual)
            return z - change, xp.max(xp.abs(change))

        y = flow.while_loop(lambda state: state[1] > 1e-10, newton, (y, xp.asarray(1.0)))[0]
        return y, y

    return flow.scan(step, start, length=1000)[1]


def lstm_sequence(xp, flow, inputs, w, u):
    n = u.shape[0]

    def step(state, x):
        z = x @ w + state[0] @ u
        gates = 1 / (1 + xp.exp(-z[:, : 3 * n]))
        c = gates[:, :n] * state[1] + gates[:, n : 2 * n] * xp.tanh(z[:, 3 * n :])
        h = gates[:, 2 * n :] * xp.tanh(c)
        return (h, c), h

    zeros = xp.zeros((inputs.shape[1], n), dtype=u.dtype)
    return flow.scan(step, (zeros, zeros), inputs)[1]


def training_epoch(xp, flow, batches, targets, first, second):
    def step(weights, batch):
        (first, second), (x, y) = weights, batch
        hidden = xp.tanh(x @ first)
        error = (hidden @ second - y) / x.shape[0]
        back = error @ second.T * (1 - hidden**2)
        return (first - 0.05 * (x.T @ back), second - 0.05 * (hidden.T @ error)), xp.sum(error**2)

    return flow.scan(step, (first, second), (batches, targets))[1]


def planets(xp, flow, positions):
    def step(state, _):
        x = state[0] + 1e-3 * state[1]
        offsets = x[None, :, :] - x[:, None, :]
        weights = (xp.sum(offsets**2, axis=-1) + 0.1) ** -1.5
        return (x, state[1] + 1e-3 * xp.sum(weights[..., None] * offsets, axis=1)), None

    return flow.scan(step, (positions, 0 * positions), length=2000)[0][0]


def spin_flips(xp, flow, field, sites, noise):
    def step(spins, draw):
        at = draw[0]
        window = flow.dynamic_slice(spins, (at,), (3,))
        flips = window[1] * (window[0] + window[2] + field[at]) < draw[1]
        return flow.dynamic_update_slice(spins, xp.where(flips, -window[1:2], window[1:2]), (at + 1,)), None

    return flow.scan(step, xp.sign(field), (sites, noise))[0]


def split_operator(xp, flow, potential):
    kinetic = xp.exp(-5j * xp.fft.fftfreq(potential.shape[0]) ** 2)

    def step(_, psi):
        return xp.fft.ifft(kinetic * xp.fft.fft(psi * xp.exp(-0.01j * (potential + xp.abs(psi) ** 2))))

    return flow.fori_loop(0, 300, step, xp.exp(1j * potential))


def page_rank(xp, flow, sources, targets):
    def step(_, rank):
        return 0.15 + flow.index_add(xp.zeros_like(rank), targets, 0.085 * xp.take(rank, sources))

    return flow.fori_loop(0, 50, step, xp.ones(10_000))


def edit_distance(xp, flow, a, b):
    def row(above, letter):
        def cell(left, others):
            cost = xp.minimum(xp.minimum(left, others[0]) + 1, others[1] + xp.astype(others[2] != letter, xp.int64))
            return cost, cost

        return xp.concat([above[:1] + 1, flow.scan(cell, above[0] + 1, (above[1:], above[:-1], b))[1]]), None

    return flow.scan(row, xp.arange(b.shape[0] + 1), a)[0]


def normal(*shapes, scale=1.0, dtype=np.float64):
    return lambda rng: [(scale * rng.standard_normal(shape)).astype(dtype) for shape in shapes]


LOOPS = {
    "pendulum": (pendulum, lambda rng: [np.array([1.0, 0.0])]),
    "kalman": (kalman, lambda rng: [np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4), rng.standard_normal((10_000, 2))]),
    "viterbi": (viterbi, normal((32, 32), (20_000, 32))),
    "heat": (heat, normal((256, 256))),
    "conjugate_gradient": (conjugate_gradient, normal((384, 384))),
    "gru_sequence": (gru_sequence, normal((1000, 16, 64), (64, 384), (128, 384), scale=0.1, dtype=np.float32)),
}
MORE_LOOPS = {
    "burgers": (burgers, normal((512,))),
    "waves": (waves, normal((128, 128))),
    "hamiltonian_chains": (hamiltonian_chains, normal((100, 5), (100,), (500, 8, 5), (500, 8))),
    "adaptive_steps": (adaptive_steps, lambda rng: [np.array([2.0, 0.0])]),
    "implicit_steps": (implicit_steps, normal((10, 10), (10,))),
    "lstm_sequence": (lstm_sequence, normal((500, 32, 32), (32, 256), (64, 256), scale=0.1, dtype=np.float32)),
    "training_epoch": (
        training_epoch,
        normal((500, 32, 64), (500, 32, 10), (64, 128), (128, 10), scale=0.2, dtype=np.float32),
    ),
    "planets": (planets, normal((16, 3))),
    "spin_flips": (
        spin_flips,
        lambda rng: [rng.standard_normal(10_000), rng.integers(0, 9998, 100_000), rng.standard_normal(100_000)],
    ),
    "split_operator": (split_operator, normal((1024,))),
    "page_rank": (page_rank, lambda rng: list(rng.integers(0, 10_000, (2, 100_000)))),
    "edit_distance": (edit_distance, lambda rng: list(rng.integers(0, 4, (2, 1000)))),
}
