"""The portable spelling of NumPy's names."""

import xparray as xp
from xparray import extra, special

from .._core.names import SPELLINGS

_RENAMED = {
    **SPELLINGS,
    "add.accumulate": "xp.cumulative_sum",
    "add.at": "xparray.extra.index_add",
    "add.reduce": "xp.sum",
    "append": "xp.concat",
    "around": "xp.round",
    "array": "xp.asarray(x, copy=True)",
    "asanyarray": "xp.asarray",
    "ascontiguousarray": "xp.asarray",
    "column_stack": "xp.stack(arrays, axis=1)",
    "diag": "xp.linalg.diagonal or array_api_extra.create_diagonal",
    "dot": "x1 @ x2, xp.vecdot or xp.tensordot",
    "double": "xp.float64",
    "exp2": "2.0**x",
    "fabs": "xp.abs",
    "fill": "x[...] = value",
    "flatten": "xp.reshape(x, (-1,), copy=True)",
    "identity": "xp.eye",
    "inner": "xp.vecdot or xp.tensordot",
    "int_": "xp.int64",
    "intp": "xp.int64",
    "issubdtype": "xp.isdtype",
    "item": "float(x), int(x), bool(x) or complex(x)",
    "logical_and.reduce": "xp.all",
    "logical_or.reduce": "xp.any",
    "maximum.reduce": "xp.max",
    "minimum.reduce": "xp.min",
    "multiply.accumulate": "xp.cumulative_prod",
    "multiply.outer": "xp.linalg.outer",
    "multiply.reduce": "xp.prod",
    "ndim": "x.ndim",
    "norm": "xp.linalg.vector_norm or xp.linalg.matrix_norm",
    "ptp": "xp.max(x) - xp.min(x)",
    "shape": "x.shape",
    "size": "x.size",
    "tolist": "xp.to_numpy(x).tolist()",
    "transpose": "xp.permute_dims or x.mT",
    "true_divide": "xp.divide",
    "unique": "xp.unique_values, xp.unique_counts, xp.unique_inverse or xp.unique_all",
    "vdot": "xp.vecdot",
    "vstack": "xp.stack or xp.concat",
    **dict.fromkeys(("allclose", "isclose"), "array_api_extra.isclose"),
    **{f"atleast_{ndim}d": f"array_api_extra.atleast_nd(x, ndim={ndim})" for ndim in (1, 2, 3)},
    **{
        name: f"array_api_extra.{name}"
        for name in (
            *("angle", "argpartition", "cov", "deg2rad", "diag_indices", "kron", "nan_to_num", "nanmax", "nanmean"),
            *("nanmin", "nansum", "partition", "rad2deg", "setdiff1d", "sinc", "tril_indices", "triu_indices"),
            *("union1d", "unravel_index"),
        )
    },
}


def remedy_for(name: str) -> str:
    """What to write in place of NumPy's function, method or attribute of this name."""
    homes = {"xp": xp, "xp.linalg": xp.linalg, "xparray.extra": extra, "xparray.special": special}
    found = (f"{home}.{name}" for home, module in homes.items() if name in module.__all__)
    spelling = _RENAMED.get(name) or next(found, None)
    return f"Use {spelling}." if spelling else "Write it with the standard's functions."
