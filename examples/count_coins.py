"""Count the coins in a photograph, and measure the width and brightness of each, on any device.

The Greek coins are from the Brooklyn Museum's collection, as scikit-image ships them.
"""

import argparse
import math
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Circle
from skimage import data

import xparray as xp
from xparray import extra
from xparray.sci import ndimage

LEAST_AREA = 200  # pixels; anything smaller is dirt


def otsu_threshold(image):
    """The level that best parts the histogram into two classes."""
    counts, edges = extra.histogram(image, 128)
    shares = xp.astype(counts, image.dtype) / image.size
    below = xp.cumulative_sum(shares)[:-1]
    moments = xp.cumulative_sum(shares * (edges[:-1] + edges[1:]) / 2)
    separation = (moments[-1] * below - moments[:-1]) ** 2 / (below * (1 - below))
    return edges[xp.argmax(separation) + 1]


def without_holes(mask):
    """Of the regions outside the mask, only the largest is background."""
    labels, _ = ndimage.label(~mask)
    return labels != xp.astype(xp.argmax(extra.bincount(xp.reshape(labels, (-1,)))[1:]) + 1, labels.dtype)


def find_coins(photograph):
    """The picture that is thresholded, the labels, and each coin's centre, width and brightness."""
    smooth = ndimage.gaussian_filter(ndimage.median_filter(photograph, 3), 1.0)
    # The light falls off towards one corner. What a square larger than any coin fits under is background.
    flat = xp.sqrt(ndimage.white_tophat(smooth, 71))
    labels, count = ndimage.label(ndimage.grey_opening(without_holes(flat > otsu_threshold(flat)), 7))
    found = xp.arange(1, int(count) + 1, device=labels.device)
    areas = ndimage.sum_labels(xp.ones_like(photograph), labels, found)
    coins, areas = found[areas >= LEAST_AREA], areas[areas >= LEAST_AREA]
    centres = ndimage.center_of_mass(xp.ones_like(photograph), labels, coins)
    return flat, labels, centres, 2 * xp.sqrt(areas / math.pi), ndimage.sum_labels(photograph, labels, coins) / areas


def draw(path, photograph, flat, labels, centres, widths, brightness):
    figure = Figure(figsize=(8, 6.4), layout="constrained")
    (first, second), (third, fourth) = figure.subplots(2, 2)
    panels = [(first, flat, "Without the background"), (second, labels, "Labels")]
    for axes, picture, title in [*panels, (third, photograph, f"{len(widths)} coins, and their widths")]:
        axes.imshow(picture, cmap="nipy_spectral" if picture is labels else "gray", interpolation="nearest")
        axes.set(title=title, xticks=[], yticks=[])
    for (row, column), width in zip(centres, widths):
        third.add_patch(Circle((column, row), width / 2, fill=False, color="gold"))
        third.text(column, row, f"{width:.0f}", ha="center", va="center", bbox={"color": "white", "pad": 1})
    fourth.scatter(widths, brightness)
    fourth.set(xlabel="Width, pixels", ylabel="Mean brightness")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--plot", type=Path, default=Path("output/count_coins.png"))
    options = parser.parse_args(argv)

    photograph = xp.asarray(data.coins(), dtype=xp.float32, device=options.device)
    flat, labels, centres, widths, brightness = find_coins(photograph)
    draw(options.plot, *map(xp.to_numpy, (photograph, flat, labels, centres, widths, brightness)))
    typical = float(extra.median(widths))
    print(f"There are {widths.size} coins, of median width {typical:.1f} pixels. The picture is in {options.plot}.")
    return [float(width) for width in widths]


if __name__ == "__main__":
    main()
