"""Find clusters among scikit-learn's 8 x 8 digits with DBSCAN, in all 64 dimensions and without their labels.

The digits are E. Alpaydin and C. Kaynak's, from the UCI repository.
"""

import argparse
from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import xparray as xp
from xparray import extra
from xparray.sci import cluster


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--eps", type=float, default=20.5)
    parser.add_argument("--min-samples", type=int, default=8)
    parser.add_argument("--plot", type=Path, default=Path("output/dbscan_digits.png"))
    options = parser.parse_args(argv)

    digits = load_digits()
    x, truth = xp.asarray(digits.data), xp.asarray(digits.target)
    labels = cluster.dbscan(x, options.eps, options.min_samples)
    members = [labels == label for label in range(int(xp.max(labels)) + 1)]
    if not members:
        parser.exit(1, "Every digit is noise. Raise --eps, or lower --min-samples.\n")
    clustered = int(xp.count_nonzero(labels >= 0))
    purity = sum(int(xp.max(extra.bincount(truth[mask], length=10))) for mask in members) / clustered

    centred = x - xp.mean(x, axis=0)
    plane = centred @ xp.linalg.svd(centred, full_matrices=False).Vh[:2, :].mT
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    figure.suptitle(f"{len(members)} clusters hold {clustered:,} of {truth.size:,} digits, with {purity:.1%} purity")
    left, right = figure.subfigures(1, 2)
    scatter = left.add_subplot(xlabel="first principal component", ylabel="second", xticks=[], yticks=[])
    scatter.scatter(*xp.to_numpy(plane[labels < 0]).T, s=8, color="0.75", marker="x", linewidths=0.6, label="noise")
    scatter.legend()
    right.supxlabel("the mean image and the size of each cluster", fontsize="medium")
    for label, mask in enumerate(members):
        colour = colormaps["tab20"](2 * label % 20 + label // 10 % 2)
        scatter.scatter(*xp.to_numpy(plane[mask]).T, s=6, color=colour)
        axes = right.add_subplot(-(-len(members) // 5), 5, label + 1, xticks=[], yticks=[])
        axes.imshow(xp.to_numpy(xp.reshape(xp.mean(x[mask], axis=0), (8, 8))), cmap="gray_r")
        axes.set_title(str(int(xp.count_nonzero(mask))), fontsize="medium")
        axes.spines[:].set(color=colour, linewidth=3)
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=90)
    print(f"{len(members)} clusters, with {purity:.1%} purity. The picture is in {options.plot}.")
    return purity


if __name__ == "__main__":
    main()
