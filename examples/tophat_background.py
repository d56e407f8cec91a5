"""Remove the uneven background of a photograph with a top-hat, so that one threshold finds all the coins.

The Greek coins are from the Brooklyn Museum's collection, as scikit-image ships them.
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from skimage import data, filters, measure

import xparray as xp
from xparray.sci import ndimage

ROW = 50


def disc(radius):
    offsets = xp.arange(-radius, radius + 1)
    return offsets[:, None] ** 2 + offsets**2 <= radius**2


def coins_in(image):
    """The pixels above Li's threshold, cleaned of holes and specks, and the number of separate objects."""
    mask = image > int(filters.threshold_li(xp.to_numpy(image)))
    mask = ndimage.grey_opening(ndimage.grey_closing(mask, 3), 5)
    return mask, int(measure.label(xp.to_numpy(mask)).max())


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--radius", type=int, default=35)
    parser.add_argument("--plot", type=Path, default=Path("output/tophat_background.png"))
    options = parser.parse_args(argv)

    image = xp.asarray(data.coins())
    # What a disc larger than any coin fits under is background.
    flattened = ndimage.white_tophat(image, footprint=disc(options.radius))
    (before, merged), (after, count) = coins_in(image), coins_in(flattened)

    panels = {
        "Photograph": image,
        "Background (opening)": image - flattened,
        "White top-hat": flattened,
        f"Threshold: {merged} objects": before,
        f"Threshold: {count} objects": after,
    }
    figure = Figure(figsize=(9, 5.2), layout="constrained")
    for (title, picture), place in zip(panels.items(), (1, 2, 3, 4, 6)):
        axes = figure.add_subplot(2, 3, place, title=title, xticks=[], yticks=[])
        axes.imshow(xp.to_numpy(picture), cmap="gray", vmin=0, vmax=1 if picture.dtype == xp.bool else 255)
    profile = figure.add_subplot(2, 3, 5, title=f"Along row {ROW}", xticks=[])
    for label, picture in (("photograph", image), ("top-hat", flattened)):
        profile.plot(xp.to_numpy(picture[ROW, :]), label=label, linewidth=0.7)
    profile.set_ylim(0, 300)
    profile.legend(ncols=2, fontsize="small", frameon=False)
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=90)
    print(f"The top-hat leaves {count} separate objects. The picture is in {options.plot}.")
    return count


if __name__ == "__main__":
    main()
