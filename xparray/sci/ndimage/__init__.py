"""Filters, morphology and measurements in n dimensions, with the arguments and the results of `scipy.ndimage`."""

from ._interpolation import map_coordinates
from ._labelling import label
from ._linear import convolve, correlate, gaussian_filter, uniform_filter
from ._measurements import center_of_mass, sum_labels
from ._median import median_filter
from ._morphology import (
    black_tophat,
    grey_closing,
    grey_dilation,
    grey_erosion,
    grey_opening,
    morphological_gradient,
    morphological_laplace,
    white_tophat,
)

__all__ = [
    "black_tophat",
    "center_of_mass",
    "convolve",
    "correlate",
    "gaussian_filter",
    "grey_closing",
    "grey_dilation",
    "grey_erosion",
    "grey_opening",
    "label",
    "map_coordinates",
    "median_filter",
    "morphological_gradient",
    "morphological_laplace",
    "sum_labels",
    "uniform_filter",
    "white_tophat",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # pickles name the public module
