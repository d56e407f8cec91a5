"""Programs that use `vmap`. Each is ``f(xp, transforms, *arrays)``, where `transforms` is xparray itself or JAX."""

import numpy as np

from benchmarks.looping_programs import normal


def _per_sample(transforms, loss, parameters, x, y):
    return transforms.vmap(transforms.grad(loss), (None, 0, 0))(parameters, x, y)


def logistic_gradients(xp, transforms, w, x, y):
    return (_per_sample(transforms, lambda w, x, y: xp.log1p(xp.exp(-y * (x @ w))), w, x, y),)


def network_gradients(xp, transforms, w1, b1, w2, b2, x, y):
    def loss(parameters, x, y):
        w1, b1, w2, b2 = parameters
        return xp.sum((xp.tanh(x @ w1 + b1) @ w2 + b2 - y) ** 2)

    return _per_sample(transforms, loss, (w1, b1, w2, b2), x, y)


def classifier_gradients(xp, transforms, w1, w2, w3, x, y):
    def loss(weights, x, y):
        logits = weights[2] @ xp.maximum(weights[1] @ xp.maximum(weights[0] @ x, 0.0), 0.0)
        return xp.log(xp.sum(xp.exp(logits))) - logits[xp.argmax(y)]

    return _per_sample(transforms, loss, (w1, w2, w3), x, y)


def hessians(xp, transforms, x):
    def rosenbrock(x):
        return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    return (transforms.vmap(transforms.hessian(rosenbrock))(x),)


def newton_roots(xp, transforms, anomalies):
    def solve(mean):
        def error(e):
            return e - 0.9 * xp.sin(e) - mean

        loop = getattr(transforms, "lax", transforms).while_loop
        return loop(lambda e: xp.abs(error(e)) > 1e-12, lambda e: e - error(e) / (1 - 0.9 * xp.cos(e)), mean * 0 + 3)

    return (transforms.vmap(solve)(anomalies),)


MAPPED = {
    "logistic_gradients": (logistic_gradients, normal((50,), (1000, 50), (1000,), scale=0.3)),
    "network_gradients": (network_gradients, normal((16, 32), (32,), (32, 4), (4,), (1000, 16), (1000, 4), scale=0.3)),
    "classifier_gradients": (
        classifier_gradients,
        normal((32, 20), (32, 32), (10, 32), (1000, 20), (1000, 10), scale=0.3, dtype=np.float32),
    ),
    "hessians": (hessians, normal((1000, 10))),
    "newton_roots": (newton_roots, lambda rng: [rng.uniform(0, 6, 10_000)]),
}
