"""Sharpen a blurred, noisy photograph by Landweber's iteration, which stops itself at the level of the noise.

The photograph is Lav Varshney's (CC0), as scikit-image ships it.
"""

import argparse
import math
from pathlib import Path

from matplotlib.figure import Figure
from skimage import data
from tqdm import tqdm

import xparray as xp
from xparray.sci import inverse, stats

MOST_ITERATIONS = 1000


def motion_blur(width, length):
    """A periodic blur along the rows, and its adjoint."""
    streak = xp.astype(xp.arange(width) < length, xp.float32) / length
    response = xp.fft.rfft(xp.roll(streak, -(length // 2)))

    def filtered_by(factor):
        return lambda image: xp.fft.irfft(xp.fft.rfft(image) * factor, n=width)

    return filtered_by(response), filtered_by(xp.conj(response))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--noise", type=float, default=0.003, help="its standard deviation, where white is 1")
    parser.add_argument("--plot", type=Path, default=Path("output/landweber_deblur.png"))
    options = parser.parse_args(argv)

    truth = xp.asarray(data.camera()[40:296, 120:376], dtype=xp.float32) / 255
    blur, adjoint = motion_blur(truth.shape[1], 15)
    observed = blur(truth) + options.noise * xp.random.default_rng(0).standard_normal(truth.shape, xp.float32)
    with tqdm(total=MOST_ITERATIONS, leave=False) as bar:
        result = inverse.landweber(
            (blur, adjoint),
            observed,
            iterations=MOST_ITERATIONS,
            noise_level=options.noise * math.sqrt(truth.size),
            tau=1.0,
            progress=lambda done, total: bar.update(),
        )

    before, after = (-10 * math.log10(float(stats.mse(truth, image))) for image in (observed, result.x))
    panels = {
        "Original": truth,
        f"Blurred and noisy: {before:.1f} dB": observed,
        f"After {result.iterations} iterations: {after:.1f} dB": result.x,
    }
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, 3), panels.items()):
        axes.imshow(xp.to_numpy(image), cmap="gray", vmin=0, vmax=1)
        axes.set(title=title, xticks=[], yticks=[])
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=90)
    print(
        f"PSNR {before:.1f} -> {after:.1f} dB; converged: {bool(result.converged)}. The picture is in {options.plot}."
    )
    return after - before


if __name__ == "__main__":
    main()
