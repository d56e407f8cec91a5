"""A strict implementation of the Python array API standard over NumPy and CuPy, with `jit` and `grad`."""

import typing as _typing
from math import e as e, inf as inf, nan as nan, pi as pi

from . import fft as fft, linalg as linalg, tree as tree
from ._api.conversion import asarray as asarray, from_dlpack as from_dlpack
from ._api.creation import (
    arange as arange,
    empty as empty,
    empty_like as empty_like,
    eye as eye,
    full as full,
    full_like as full_like,
    linspace as linspace,
    meshgrid as meshgrid,
    ones as ones,
    ones_like as ones_like,
    tril as tril,
    triu as triu,
    zeros as zeros,
    zeros_like as zeros_like,
)
from ._api.data_types import (
    astype as astype,
    can_cast as can_cast,
    finfo as finfo,
    iinfo as iinfo,
    isdtype as isdtype,
    result_type as result_type,
)
from ._api.elementwise import (
    abs as abs,
    add as add,
    ceil as ceil,
    clip as clip,
    conj as conj,
    copysign as copysign,
    divide as divide,
    floor as floor,
    floor_divide as floor_divide,
    imag as imag,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    nextafter as nextafter,
    positive as positive,
    pow as pow,
    real as real,
    reciprocal as reciprocal,
    remainder as remainder,
    round as round,
    sign as sign,
    sqrt as sqrt,
    square as square,
    subtract as subtract,
    trunc as trunc,
)
from ._api.extra import beyond as _beyond  # noqa: F401
from ._api.indexing import take as take, take_along_axis as take_along_axis
from ._api.inspection import __array_namespace_info__ as __array_namespace_info__
from ._api.linear_algebra import (
    matmul as matmul,
    matrix_transpose as matrix_transpose,
    tensordot as tensordot,
    vecdot as vecdot,
)
from ._api.logic import (
    bitwise_and as bitwise_and,
    bitwise_invert as bitwise_invert,
    bitwise_left_shift as bitwise_left_shift,
    bitwise_or as bitwise_or,
    bitwise_right_shift as bitwise_right_shift,
    bitwise_xor as bitwise_xor,
    equal as equal,
    greater as greater,
    greater_equal as greater_equal,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    less as less,
    less_equal as less_equal,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    not_equal as not_equal,
    signbit as signbit,
)
from ._api.manipulation import (
    broadcast_arrays as broadcast_arrays,
    broadcast_shapes as broadcast_shapes,
    broadcast_to as broadcast_to,
    concat as concat,
    expand_dims as expand_dims,
    flip as flip,
    moveaxis as moveaxis,
    permute_dims as permute_dims,
    repeat as repeat,
    reshape as reshape,
    roll as roll,
    squeeze as squeeze,
    stack as stack,
    tile as tile,
    unstack as unstack,
)
from ._api.native import from_native as from_native
from ._api.searching import (
    argmax as argmax,
    argmin as argmin,
    count_nonzero as count_nonzero,
    nonzero as nonzero,
    searchsorted as searchsorted,
    where as where,
)
from ._api.sets import (
    UniqueAllResult as UniqueAllResult,
    UniqueCountsResult as UniqueCountsResult,
    UniqueInverseResult as UniqueInverseResult,
    isin as isin,
    unique_all as unique_all,
    unique_counts as unique_counts,
    unique_inverse as unique_inverse,
    unique_values as unique_values,
)
from ._api.sorting import argsort as argsort, sort as sort
from ._api.statistical import (
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    std as std,
    sum as sum,
    var as var,
)
from ._api.transcendental import (
    acos as acos,
    acosh as acosh,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    cos as cos,
    cosh as cosh,
    exp as exp,
    expm1 as expm1,
    hypot as hypot,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    logaddexp as logaddexp,
    sin as sin,
    sinh as sinh,
    tan as tan,
    tanh as tanh,
)
from ._api.utility import all as all, any as any, diff as diff
from ._array.array import Array as Array
from ._array.transfer import to_native as to_native, to_numpy as to_numpy
from ._compiler import eager_loops as _eager_loops  # noqa: F401
from ._compiler.jit import jit as jit
from ._core.devices import Device as Device, default_device as default_device, synchronize as synchronize
from ._core.dtypes import (
    DType as DType,
    bool_ as _bool,
    complex64 as complex64,
    complex128 as complex128,
    float32 as float32,
    float64 as float64,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)
from ._core.names import publish as _publish, unknown_name as _unknown_name
from ._core.process import load as _load
from ._core.restrictions import (
    hidden_attribute as _hidden_attribute,
    restrict as restrict,
    restrict_by_environment as _restrict_by_environment,
)
from ._core.strictness import PortabilityWarning as PortabilityWarning, strictness as strictness
from ._tracing.nans import debug_nans as debug_nans
from ._transforms.autodiff.custom_jvp import custom_jvp as custom_jvp
from ._transforms.autodiff.custom_vjp import custom_vjp as custom_vjp
from ._transforms.autodiff.jacobians import hessian as hessian, jacobian as jacobian
from ._transforms.autodiff.jvp import jvp as jvp
from ._transforms.autodiff.transforms import (
    grad as grad,
    stop_gradient as stop_gradient,
    value_and_grad as value_and_grad,
    vjp as vjp,
)
from ._transforms.batching.vmap import vmap as vmap
from ._transforms.control.flow import cond as cond, fori_loop as fori_loop, scan as scan, while_loop as while_loop
from ._transforms.control.remat import remat as remat

__version__ = "0.1.0"
__array_api_version__ = "2025.12"

bool = _bool
newaxis = None

# Type checkers take ``name as name`` for an export. This makes `__all__` of the same names.
_publish(globals())
_restrict_by_environment()

# Loaded on first use, which keeps `import xparray` quick.
_LAZY_MODULES = ("checkpoint", "distributed", "extra", "nn", "optim", "random", "sci", "special", "testing", "typing")

if _typing.TYPE_CHECKING:
    from . import (
        checkpoint as checkpoint,
        distributed as distributed,
        extra as extra,
        nn as nn,
        optim as optim,
        random as random,
        sci as sci,
        special as special,
        testing as testing,
        typing as typing,
    )
else:

    def __getattr__(name: str) -> _typing.Any:
        if name in _LAZY_MODULES:
            return _load(f"{__name__}.{name}")
        return _hidden_attribute(name, _unknown_name(name))
