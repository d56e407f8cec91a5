"""`DataParallel`: an optimizer's step on the mean of all ranks' gradients."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import zlib
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

import numpy as np

import xparray as xp
from xparray import Array

from .._portable import checks
from ..nn import RowGrad
from ..nn._module import require_writable
from ..optim import Optimizer
from ..optim._matching import Parameters
from ..optim._optimizer import Arrays
from ..optim.compression import EightBit, OneBit
from ..random import Generator
from . import _saving
from ._layout import divide, flat
from ._link import Facts, refuse_tracing
from ._steps import Alone, Carried, Replicated, Sharded, Step, own_slices, real_vector
from ._wire import Codec, Wire
from ._world import World, copy_from, describe, init, named_leaves, sample_count

T = TypeVar("T")

_CODECS: dict[str, Codec] = {"8bit": EightBit(), "1bit": OneBit(centered=True)}
_STEPS_KEPT = 32


def _checked_codec(compression: Any) -> Codec | None:
    if isinstance(compression, OneBit | EightBit):
        if isinstance(compression.block, str) or compression.block % compression._codes_per_byte:
            raise ValueError(
                f"DataParallel: gradients are packed into vectors and cut between bytes, which {compression} cannot "
                "follow.\nGive a block that is a multiple of 8."
            )
        return compression
    if compression is None or (isinstance(compression, str) and compression in _CODECS):
        return _CODECS.get(compression or "")
    raise ValueError(
        f"DataParallel: compression must be None, '8bit', '1bit', or an EightBit or OneBit, got {compression!r}."
    )


def _arrays_in(tree: Any) -> Arrays:
    """Generators are left out: ranks should not drop out the same units."""
    leaves = named_leaves(tree, lambda node: isinstance(node, Generator))
    return {name: leaf for name, leaf in leaves.items() if isinstance(leaf, Array)}


def _types(params: Arrays) -> dict[str, tuple[Any, ...]]:
    return {name: (array.shape, array.dtype, array.device) for name, array in params.items()}


def _checksum(params: Arrays) -> list[int]:
    return [zlib.crc32(np.ascontiguousarray(xp.to_numpy(flat(array))).data) for array in params.values()]


class DataParallel:
    """Steps an optimizer with the mean of all ranks' gradients, so that they hold the same parameters throughout.

    Making one is collective, like its methods. It checks that all ranks have the same model and settings, and
    overwrites their parameters, buffers and optimizer state with those of rank 0.

    Parameters
    ----------
    opt
        The optimizer. Its `lr` and `loss_scale` can still be assigned, alike on every rank.
    compression
        None, a codec from `xparray.optim.compression`, or one by name: ``"8bit"`` is ``EightBit()`` and ``"1bit"`` is
        ``OneBit(centered=True)``.
    sharded
        Each rank keeps the state for, and updates, only its slice of the parameters. The arrays in ``opt.state`` are
        replaced by those slices, so `opt` can no longer step by itself.
    world
        By default, ``init()``.
    params
        The tree that `opt` was made for. Needed only if `opt` has since been rebuilt, as by `tree.map`.

    Examples
    --------
    >>> params = {"w": xp.asarray([1.0, 2.0])}
    >>> trainer = xp.distributed.DataParallel(xp.optim.SGD(params, lr=0.5), compression="8bit")
    >>> trainer.step(params, {"w": xp.asarray([1.0, 1.0])}, count=32)
    >>> params["w"]
    Array([0.5, 1.5], dtype=float64)
    """

    def __init__(
        self,
        opt: Optimizer,
        compression: Literal["8bit", "1bit"] | Codec | None = None,
        sharded: bool = False,
        *,
        world: World | None = None,
        params: Any = None,
    ) -> None:
        function = "DataParallel"
        refuse_tracing(function)
        if not isinstance(opt, Optimizer):
            raise TypeError(f"{function}: opt must be an optimizer from xparray.optim, got {type(opt).__name__}.")
        if not isinstance(world, World | None):
            raise TypeError(f"{function}: world must be the result of distributed.init, got {type(world).__name__}.")
        self._codec, self._sharded = _checked_codec(compression), checks.flag(function, "sharded", sharded)
        params = opt._made_for if params is None else params
        if params is None:
            raise ValueError(f"{function}: this optimizer is a copy, and does not know its parameters.\nGive params=.")
        found = Parameters(function, params)
        opt._check_same(found)
        self._opt, self._world = opt, init() if world is None else world
        self._types = _types(found.arrays)
        self._steps: dict[tuple[bool, ...], Step] = {}
        self._has_stepped = False
        self._start_alike(params)
        with self._world._link.committed():
            self._allocate(found.arrays)

    @property
    def opt(self) -> Optimizer:
        return self._opt

    @property
    def world(self) -> World:
        return self._world

    def __repr__(self) -> str:
        return f"DataParallel({self._opt!r}, compression={self._codec}, sharded={self._sharded})"

    @functools.cached_property
    def _arrangement(self) -> Facts:
        """This also tells apart the trainers of a program that has several."""
        shapes = repr([(name, shape, dtype) for name, (shape, dtype, _) in self._types.items()])
        return {
            "compression": str(self._codec),
            "sharded": str(self._sharded),
            "the checksum of the parameters' names and shapes": f"{zlib.crc32(shapes.encode()):08x}",
        }

    def _start_alike(self, params: Any) -> None:
        link, opt, arrays = self._world._link, self._opt, _arrays_in(params)
        for name, array in arrays.items():
            require_writable("DataParallel", name, array)
        facts = describe(arrays) | self._arrangement
        first_names: dict[int, str] = {}
        for name in sorted(arrays):
            if (first := first_names.setdefault(id(arrays[name]), name)) != name:
                facts[name] += f", tied to {first},"
        settings = dict(zip(opt._settings[::2], opt._settings[1::2]), loss_scale=opt._loss_scale is not None)
        facts |= {key: re.sub(r" at 0x\w+", "", repr(value)) for key, value in settings.items()}
        facts |= {"the optimizer": type(opt).__name__}
        steps = link.meet("DataParallel", facts, xp.to_numpy(opt.steps).item())
        with link.committed():
            copy_from(link, {name: arrays[name] for name in first_names.values()}, 0)
            # State that is still zero is not sent, and so never touched: all of it may not fit in memory.
            copy_from(link, _arrays_in(opt._split()[0] | ({} if steps else {"state": None})), 0)

    def _allocate(self, params: Arrays) -> None:
        rank, size = self._world.rank, self._world.size
        self._carried = Carried({}, {})
        if size == 1:
            return
        vectors = {name: real_vector(array) for name, array in params.items()}
        if isinstance(self._codec, OneBit):
            self._carried.gradients.update(xp.tree.map(xp.zeros_like, vectors))
        if self._sharded:
            buckets = divide(vectors, size, Wire(self._world._link, self._codec).unit)
            if self._codec is not None:
                self._carried.updates.update(xp.tree.map(xp.zeros_like, own_slices(vectors, buckets, rank)))
            for slots in self._opt.state.values():
                for name, part in own_slices(xp.tree.map(flat, slots), buckets, rank).items():
                    slots[name] = xp.asarray(part, copy=True)

    def step(self, params: Any, grads: Any, count: int | Array | None = None) -> Array | None:
        """Update `params` in place by the mean of the ranks' `grads`. Call it outside `jit`: it compiles itself.

        `grads` is as for `Optimizer.step`. Where some ranks give None and others a gradient, None counts as zero.

        Parameters
        ----------
        count
            The number of samples that this rank's gradient is the mean of, by which it is weighted. The default is 1.
            With 0, `grads` is ignored. If all ranks give 0, nothing changes.

        Returns
        -------
        With the optimizer's `skip_nonfinite`, a 0-d boolean array that says whether the step was taken. Otherwise None.
        """
        function, link, opt = "DataParallel.step", self._world._link, self._opt
        refuse_tracing(function)
        own = sample_count(function, count)
        found = Parameters(function, params)
        arrays = found.arrays
        self._check_same(function, arrays)
        gradients = found.gradients(grads) if own else {}
        total = link.meet(function, self._progress() if link.size > 1 else {}, own)
        with link.committed(), opt.lock if opt.use_locking else contextlib.nullcontext():
            if not self._has_stepped and link.size > 1:
                own, total = self._realign(arrays, own)
                gradients = gradients if own else {}
            self._has_stepped = True
            if not total:
                return xp.asarray(False, device=opt.steps.device) if opt.skip_nonfinite else None
            kinds = [isinstance(gradients.get(name), kind) for kind in (Array, RowGrad) for name in arrays]
            step = self._step_for(arrays, tuple(link.any(kinds)))
            return step.run(opt, arrays, gradients, own / total, self._carried)

    def _check_same(self, function: str, params: Arrays) -> None:
        types = _types(params)
        if types != self._types:
            name = next(name for name in types | self._types if types.get(name) != self._types.get(name))
            raise ValueError(
                f"{function}: parameter {name!r} is new or missing, or has another shape, dtype or device now.\n"
                "Pass the tree that the optimizer was made for."
            )

    def _progress(self) -> Facts:
        """What would silently drive the ranks apart if it differed."""
        opt = self._opt
        scalars = {"lr": opt._lr, "loss_scale": opt._loss_scale, "the number of steps taken": opt.steps}
        facts = {key: repr(xp.to_numpy(value).item()) for key, value in scalars.items() if value is not None}
        return facts | self._arrangement

    def _realign(self, params: Arrays, count: int) -> tuple[int, int]:
        """Copy rank 0's parameters again if they have changed, as by loading weights. Gives the counts that hold.

        A gradient that was taken at other parameters is dropped.
        """
        link = self._world._link
        checksums, counts = zip(*link.gather((_checksum(params), count)))
        counts = tuple(each if checksum == checksums[0] else 0 for checksum, each in zip(checksums, counts))
        if any(checksum != checksums[0] for checksum in checksums):
            copy_from(link, params, 0)
        return counts[link.rank], sum(counts)

    def _step_for(self, params: Arrays, kinds: tuple[bool, ...]) -> Step:
        step = self._steps.pop(kinds, None)
        if step is None:
            wire = Wire(self._world._link, self._codec)
            dense = [name for name, is_dense in zip(params, kinds) if is_dense]
            sparse = [name for name, is_rows in zip(params, kinds[len(params) :]) if is_rows and name not in dense]
            if self._world.size == 1:
                step = Alone(wire, params, dense, sparse)
            elif self._sharded:
                buckets = divide(xp.tree.map(real_vector, params), self._world.size, wire.unit)
                is_lazy = self._opt.lazy or self._opt._ignores_zero_gradients()
                step = Sharded(wire, params, dense, sparse, buckets, is_lazy)
            else:
                step = Replicated(wire, params, dense, sparse)
        self._steps = dict(list(self._steps.items())[1 - _STEPS_KEPT :]) | {kinds: step}
        return step

    def save(self, path: str | os.PathLike[str], tree: Any) -> None:
        """Save `tree`, the optimizer's state and the carried errors, as a file from each rank in the directory `path`.

        `tree` holds the model and whatever else the run needs, as for `checkpoint.save`, and may differ between ranks.
        The previous save is removed only when all have written, so a job that is killed always leaves a complete one.
        """
        _saving.save(self._world._link, "DataParallel.save", Path(path), {"tree": tree, "trainer": self})

    def load(self, path: str | os.PathLike[str], tree: T) -> T:
        """Restore the last complete `save`, in place, and return `tree`. The run then continues bit for bit.

        The number of ranks, `compression` and `sharded` must be as they were.

        Raises
        ------
        FileNotFoundError
            On every rank, if `path` holds no complete checkpoint.
        """
        whole = {"tree": tree, "trainer": self}
        _saving.load(self._world._link, "DataParallel.load", Path(path), whole)
        return whole["tree"]  # type: ignore[return-value]

    def _split(self) -> tuple[dict[str, Any], Any]:
        # As a leaf that cannot be replaced, this makes `checkpoint.load` refuse the state of another rank.
        layout = f"rank {self._world.rank} of {self._world.size}, compression={self._codec}, sharded={self._sharded}"
        children = {"opt": self._opt, "carried": self._carried, "layout": layout, "world": self._world}
        return children, (self._codec, self._sharded, tuple(self._types.items()))

    @classmethod
    def _join(cls, static: Any, children: dict[str, Any]) -> Self:
        new = object.__new__(cls)
        new._opt, new._carried, new._world = children["opt"], children["carried"], children["world"]
        new._codec, new._sharded, new._types = static[0], static[1], dict(static[2])
        new._steps, new._has_stepped = {}, False
        return new


xp.tree.register(DataParallel, DataParallel._split, DataParallel._join)
