"""Optimizers that update any tree of arrays in place, eagerly or under `jit`."""

from xparray.nn import RowGrad

from . import compression
from ._clipping import clip_by_global_norm, global_norm
from ._optimizer import Optimizer
from ._rules import SGD, Adam, AdamW, RMSprop
from ._schedules import CosineDecay, StepDecay, Warmup

__all__ = [
    "Optimizer",
    "SGD",
    "RMSprop",
    "Adam",
    "AdamW",
    "RowGrad",
    "StepDecay",
    "CosineDecay",
    "Warmup",
    "clip_by_global_norm",
    "global_norm",
    "compression",
]

for _class in (Optimizer, SGD, RMSprop, Adam, AdamW, StepDecay, CosineDecay, Warmup):
    _class.__module__ = __name__  # pickles name the public module
