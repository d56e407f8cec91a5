"""The names of the public modules: where each is said to live, and what to write for one that is missing."""

import importlib
import sys
from types import ModuleType
from typing import Any

# NumPy's names that the standard spells otherwise.
SPELLINGS = {
    **{f"arc{name}": f"xp.a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{name: f"xp.linalg.{name}" for name in ("cross", "diagonal", "outer", "trace")},
    **{name: f"xparray.extra.{name}" for name in ("bincount", "einsum", "pad")},
    **{name: f"xparray.extra.{name}" for name in ("histogram", "interp", "median", "quantile", "top_k")},
    "absolute": "xp.abs",
    "amax": "xp.max",
    "amin": "xp.min",
    "array": "xp.asarray",
    "bool_": "xp.bool",
    "concatenate": "xp.concat",
    "conjugate": "xp.conj",
    "copy": "xp.asarray(x, copy=True)",
    "cumprod": "xp.cumulative_prod",
    "cumsum": "xp.cumulative_sum",
    "dot": "xp.matmul or xp.vecdot",
    "hstack": "xp.concat",
    "invert": "xp.bitwise_invert",
    "left_shift": "xp.bitwise_left_shift",
    "mod": "xp.remainder",
    "ndarray": "xp.Array",
    "power": "xp.pow",
    "ravel": "xp.reshape(x, (-1,))",
    "right_shift": "xp.bitwise_right_shift",
    "rint": "xp.round",
    "swapaxes": "xp.permute_dims or xp.moveaxis",
    "transpose": "xp.permute_dims",
    "unique": "xp.unique_values",
    "vstack": "xp.concat or xp.stack",
}


def unknown_name(name: str) -> AttributeError:
    remedy = f"\nUse {SPELLINGS[name]}." if name in SPELLINGS else ""
    return AttributeError(f"xparray has no attribute {name!r}: it is not in the array API standard.{remedy}")


def publish(namespace: dict[str, Any], but: tuple[str, ...] = ()) -> None:
    """Make a public module the home of the functions and classes that it exports.

    Pickles name them by their home, so they outlast any rearrangement of the private modules. A module with no
    `__all__` gets one, of its names with no leading underscore and those of the standard's protocol.
    """
    exports = sorted(name for name in namespace if not name.startswith("_") or name.startswith("__array_"))
    private = ("xparray._", f"{namespace['__name__']}._")
    for name in namespace.setdefault("__all__", exports):
        member = namespace[name]
        if name not in but and callable(member) and member.__module__.startswith(private):
            member.__module__ = namespace["__name__"]


class _FormerHome(ModuleType):
    """Stands for a private module by which the first release pickled functions of `extra`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(importlib.import_module("xparray.extra"), name)


for _name in ("beyond", "einsum", "padding", "scatter"):
    sys.modules[f"xparray._api.{_name}"] = _FormerHome(f"xparray._api.{_name}")
