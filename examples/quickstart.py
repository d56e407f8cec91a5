"""Develop a photograph with one standard function: in NumPy, in xparray, and fused by `xp.jit`.

The picture of Eileen Collins is NASA's, in the public domain, as scikit-image ships it.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from skimage import data

import xparray as xp


def develop(xp, photo):
    """Sharpen, deepen the colours, add contrast and darken the corners. `xp` is any array API namespace."""
    x = xp.astype(photo, xp.float32) / 255
    middle = x[1:-1, 1:-1, :]
    around = (x[:-2, 1:-1, :] + x[2:, 1:-1, :] + x[1:-1, :-2, :] + x[1:-1, 2:, :]) / 4
    sharp = middle + 0.8 * (middle - around)
    grey = xp.mean(sharp, axis=-1, keepdims=True)
    toned = 0.5 + 0.55 * xp.tanh(3 * (grey + 1.2 * (sharp - grey) - 0.5))
    down, across = (xp.arange(size, dtype=xp.float32) / size - 0.5 for size in middle.shape[:2])
    vignette = xp.exp(-2 * (down[:, None] ** 2 + across**2))
    return xp.astype(xp.round(255 * xp.clip(toned * vignette[..., None], 0.0, 1.0)), xp.uint8)


def milliseconds(function, *args):
    samples = []
    for _ in range(15):
        start = time.perf_counter()
        function(*args)
        xp.synchronize()
        samples.append(time.perf_counter() - start)
    return 1e3 * statistics.median(samples)


def save_picture(before, after, path):
    figure = Figure(figsize=(8, 4.3), layout="constrained")
    for axes, picture, title in zip(figure.subplots(1, 2), (before, after), ("Before", "After")):
        axes.imshow(picture)
        axes.set(title=title, xticks=[], yticks=[])
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot", type=Path, default=Path("output/quickstart.png"))
    options = parser.parse_args(argv)

    photo = data.astronaut()
    image, fused = xp.asarray(photo), xp.jit(develop)
    expected, baseline = develop(np, photo), milliseconds(develop, np, photo)
    print(f"{'NumPy':<14}{baseline:7.2f} ms")
    for name, function in (("xparray", develop), ("xparray, jit", fused)):
        result = xp.to_numpy(function(xp, image))
        # A last-place difference in tanh or exp can round a pixel the other way.
        np.testing.assert_allclose(result.astype(int), expected, atol=1)
        taken = milliseconds(function, xp, image)
        print(f"{name:<14}{taken:7.2f} ms, {baseline / taken:4.1f} times NumPy's speed, and the same picture")
    print(f"\nWhat jit made of it:\n{fused.explain(xp, image)}")

    try:
        image / 255.0
    except TypeError as refusal:
        print(f"\nNumPy lets `photo / 255.0` pass, but the standard does not define it:\nTypeError: {refusal}")

    save_picture(photo, result, options.plot)
    print(f"\nThe picture is in {options.plot}.")


if __name__ == "__main__":
    main()
