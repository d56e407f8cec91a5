"""`World`: the ranks of a job, and the collectives on trees."""

from __future__ import annotations

import numbers
import pickle
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

import xparray as xp
from xparray import Array

from .._portable import checks
from ..nn import RowGrad
from ..nn._module import is_floating, require_writable
from ..nn._row_grad import is_row_grad
from . import _rows
from ._launch import job_communicator, load_mpi
from ._layout import divide, even_bounds, flat, streams_of, unpack
from ._link import Facts, Link, Parcel, refuse_tracing

T = TypeVar("T")

_worlds: list[World] = []


def named_leaves(tree: Any, is_leaf: Any = None) -> dict[str, Any]:
    """Leaves under names for messages. They do not depend on the order of a dict, and no two are the same."""
    names = [".".join(map(str, path)) for path in xp.tree.paths(tree, is_leaf=is_leaf)]
    if len(set(names)) < len(names):
        names = list(map(str, xp.tree.paths(tree, is_leaf=is_leaf)))
    labels = [repr(name) if name else "the tree" for name in names]
    return dict(zip(labels, xp.tree.leaves(tree, is_leaf=is_leaf)))


def _type_of(dtype: xp.DType, shape: tuple[int, ...]) -> str:
    return f"{dtype}{list(shape)}".removeprefix("xparray.")


def describe(leaves: Mapping[str, Any]) -> Facts:
    """What must be the same on every rank. A rank may have its own GPU, so only which arrays share a device counts."""
    facts: Facts = {}
    devices: dict[xp.Device, str] = {}
    for name, leaf in sorted(leaves.items()):
        if isinstance(leaf, Array):
            place = devices.setdefault(leaf.device, f" on the device of {name}" if devices else "")
            facts[name] = _type_of(leaf.dtype, leaf.shape) + place
        elif isinstance(leaf, RowGrad):
            facts[name] = f"rows of {_type_of(leaf.values.dtype, leaf.values.shape[1:])}"
        else:
            facts[name] = "no array"
    return facts


def sample_count(function: str, count: Any) -> int:
    if isinstance(count, Array) and not count.ndim:
        count = xp.to_numpy(count).item()
    return 1 if count is None else checks.integer(function, "count", count, 0)


def copy_from(link: Link, arrays: Mapping[str, Array], root: int) -> None:
    """Overwrite `arrays` with those of `root`."""
    if link.size == 1:
        return
    vectors = {name: flat(array) for name, array in arrays.items()}
    for stream in streams_of(divide(vectors, 1, 1), vectors, 1):
        found = link.broadcast(stream.pack(vectors), root)
        if link.rank != root:
            for name, vector in unpack([stream.spans], [found]).items():
                arrays[name][...] = xp.reshape(vector, arrays[name].shape)


def _summed(link: Link, vectors: dict[str, Array]) -> dict[str, Array]:
    if link.size == 1:
        return vectors
    streams = streams_of(divide(vectors, link.size, 1), vectors, 1)
    parcels = [Parcel(stream.pack(vectors), stream.bounds) for stream in streams]
    own = [parcel.data[stream.stretch(link.rank)] for parcel, stream in zip(parcels, streams)]
    others = link.push(parcels, [part.size for part in own])
    sums = [Parcel(part + xp.sum(rows, axis=0), stream.bounds) for part, rows, stream in zip(own, others, streams)]
    return vectors | unpack([stream.spans for stream in streams], link.pull(sums))


class World:
    """The processes that run a program together. `init` gives it.

    `broadcast` and `mean` are collective: every rank must call them, in the same order and outside `jit` and `grad`.
    """

    _link: Link
    _comm: Any

    def __init__(self) -> None:
        raise TypeError("World: a world is not made directly.\nCall xparray.distributed.init().")

    @property
    def rank(self) -> int:
        """This process's number, from 0."""
        return self._link.rank

    @property
    def size(self) -> int:
        """The number of processes."""
        return self._link.size

    @property
    def bytes_sent(self) -> int:
        """The bytes of data that this rank has sent, without MPI's headers and the few that open each collective."""
        return self._link.bytes_sent

    def __repr__(self) -> str:
        return f"World(rank={self.rank}, size={self.size})"

    def shard(self, x: T, /) -> T:
        """This rank's share of the first axis of an array, of each array in a tree, or of a range. Nothing is copied.

        Shares are consecutive and differ in length by one at most. Those of the last ranks may be empty.

        Examples
        --------
        >>> xp.distributed.init().shard(xp.arange(3))
        Array([0, 1, 2], dtype=int64)
        """
        leaves, structure = xp.tree.flatten(x)
        lengths = set()
        for leaf in leaves:
            if not (isinstance(leaf, range) or getattr(leaf, "shape", None) or leaf is None):
                got = "a 0-d one" if hasattr(leaf, "shape") else type(leaf).__name__
                raise TypeError(f"World.shard: expected arrays with a first axis, or ranges, got {got}.")
            if leaf is not None:
                lengths.add(len(leaf) if isinstance(leaf, range) else leaf.shape[0])
        if len(lengths) > 1:
            raise ValueError(f"World.shard: the first axes differ in length: {sorted(lengths)}.\nShard each by itself.")
        share = slice(*even_bounds(max(lengths, default=0), self.size)[self.rank : self.rank + 2])
        shares = [leaf if leaf is None else leaf[(share, ...) if isinstance(leaf, Array) else share] for leaf in leaves]
        return xp.tree.unflatten(structure, shares)  # type: ignore[no-any-return]

    def broadcast(self, tree: T, /, root: int = 0) -> T:
        """Give every rank the tree that `root` has.

        Its xparray arrays are overwritten in place, and must have the same shapes and dtypes everywhere. Other leaves
        are pickled, and replaced in the tree that is returned. If the other ranks pass None, each gets a whole copy.
        """
        function, link = "World.broadcast", self._link
        refuse_tracing(function)
        if checks.integer(function, "root", root, 0) >= self.size:
            raise ValueError(f"{function}: root must be less than the number of ranks, {self.size}, got {root}.")
        if self.size == 1:
            return tree
        leaves = named_leaves(tree)
        arrays = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, Array)}
        others = {name: leaf for name, leaf in leaves.items() if name not in arrays}
        for name, array in arrays.items() if self.rank != root else ():
            require_writable(function, name, array)
        if link.meet(function, {"root": str(root)}, int(tree is None)):
            if link.meet(function, {}, int(bool(arrays) and self.rank != root)):
                raise ValueError(
                    f"{function}: some ranks gave None, and others arrays to overwrite.\n"
                    "Give the tree on every rank, or None on all but root."
                )
            whole = self._copy_of(tree, root)
            return tree if self.rank == root else whole
        link.meet(function, describe(leaves))
        others = self._copy_of(others, root) if others else {}
        with link.committed():
            copy_from(link, arrays, root)
        if self.rank == root or not others:
            return tree
        replaced = [others.get(name, leaf) for name, leaf in leaves.items()]
        return xp.tree.unflatten(xp.tree.flatten(tree)[1], replaced)  # type: ignore[no-any-return]

    def _copy_of(self, value: T, root: int) -> T:
        message, problem = b"", None
        try:
            message = pickle.dumps(value if self.rank == root else None)
        except Exception as error:
            problem = error
        if self._link.meet("World.broadcast", {}, int(problem is not None)):
            raise TypeError(f"World.broadcast: the tree of rank {root} cannot be pickled.") from problem
        with self._link.committed():
            message = self._link.gather(message)[root]
        return value if self.rank == root else pickle.loads(message)

    def mean(self, tree: T, /, count: int | Array | None = None) -> T:
        """A new tree with the mean over the ranks of each floating array, `RowGrad` and Python number. None stays.

        Ranks are weighted by `count`, 1 by default. One whose count is 0 is ignored, even if it holds NaN, and the
        mean is NaN if all are. Every rank gets the same bits.

        Examples
        --------
        >>> xp.distributed.init().mean({"loss": xp.asarray(0.5), "seconds": 2}, count=32)
        {'loss': Array(0.5, dtype=float64), 'seconds': 2.0}
        """
        function, link = "World.mean", self._link
        refuse_tracing(function)
        own = sample_count(function, count)
        leaves = named_leaves(tree, is_row_grad)
        terms = {name: _term(name, leaf) for name, leaf in leaves.items() if leaf is not None}
        total = link.meet(function, describe(terms), own)
        weight = own / total if total else xp.nan
        with link.committed(), np.errstate(all="ignore"):
            arrays = {name: flat(term) for name, term in terms.items() if isinstance(term, Array)}
            sums = _summed(link, {name: x * weight if weight else xp.zeros_like(x) for name, x in arrays.items()})
            tables = {name: terms[name] for name in sorted(terms) if name not in arrays}
            found: dict[str, Any] = _mean_rows(link, tables, weight)
        for name, vector in sums.items():
            is_number = not isinstance(leaves[name], Array)
            found[name] = float(vector[0]) if is_number else xp.reshape(vector, terms[name].shape)
        structure = xp.tree.flatten(tree, is_leaf=is_row_grad)[1]
        return xp.tree.unflatten(structure, map(found.get, leaves))  # type: ignore[no-any-return]


def _term(name: str, leaf: Any) -> Any:
    if isinstance(leaf, numbers.Real):
        return xp.asarray(float(leaf), dtype=xp.float64, device="cpu")
    if is_row_grad(leaf):
        xp.extra.check(xp.all(leaf.indices >= 0), f"World.mean: the indices of {name} must not be negative.")
    if is_floating(leaf.values if is_row_grad(leaf) else leaf):
        return leaf
    raise TypeError(
        f"World.mean: {name} must be a floating xparray array, a RowGrad, a real number or None, got "
        f"{leaf.dtype if isinstance(leaf, Array) else type(leaf).__name__}.\nConvert it with xp.asarray or xp.astype."
    )


def _mean_rows(link: Link, grads: dict[str, RowGrad], weight: float) -> dict[str, RowGrad]:
    if not grads:
        return {}
    tables = {name: _rows.weighted(grad, grad.values, weight) for name, grad in grads.items()}
    heights = link.gather([int(rows.indices.max(initial=-1)) + 1 for rows in tables.values()])
    sums = _rows.summed(link, tables, dict(zip(tables, map(max, zip(*heights)))))
    return {name: rows.to_device(grads[name].values.device) for name, rows in sums.items()}


# A world is a tree without leaves, so that a jitted function can take it, and `shard` with it.
xp.tree.register(World, lambda world: ((), _worlds.index(world)), lambda number, _: _worlds[number])


def init(comm: Any = None) -> World:
    """Join the processes that ``mpiexec`` started. Without it this is a world of one, which needs no MPI.

    From here on an uncaught exception on any rank ends the whole job. Later calls give the same world.

    Parameters
    ----------
    comm
        An mpi4py communicator, to use its ranks only.

    Examples
    --------
    >>> xp.distributed.init()
    World(rank=0, size=1)
    """
    for world in _worlds:
        if world._comm is comm:
            return world
    refuse_tracing("distributed.init")
    if comm is not None and not (hasattr(comm, "Dup") and isinstance(comm, load_mpi().Intracomm) and comm):
        raise TypeError(f"distributed.init: comm must be an mpi4py intracommunicator or None, got {comm!r}.")
    world = object.__new__(World)
    world._comm, world._link = comm, Link(job_communicator() if comm is None else comm)
    _worlds.append(world)
    return world
