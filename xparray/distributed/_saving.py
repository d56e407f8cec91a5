"""Checkpoints of a whole job: a directory with a file from each rank, of which the last complete set counts."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

import xparray as xp
from xparray import checkpoint

from ._link import Link, refuse_tracing

T = TypeVar("T")

_NAME = re.compile(r"save-(\d+)\.rank-(\d+)-of-(\d+)\.safetensors")


def _file(link: Link, folder: Path, number: int) -> Path:
    return folder / f"save-{number}.rank-{link.rank}-of-{link.size}.safetensors"


def _saves(link: Link, folder: Path) -> tuple[set[int], set[int]]:
    """The numbers of the saves that this rank has a file of, and the sizes of the jobs that have saved here."""
    names = [path.name for path in folder.iterdir()] if folder.exists() else []
    found = [tuple(map(int, match.groups())) for match in map(_NAME.fullmatch, names) if match]
    return {number for number, *owner in found if owner == [link.rank, link.size]}, {size for *_, size in found}


def _on_all(link: Link, function: str, action: Callable[[], T]) -> list[T]:
    """What `action` gives on each rank. If it fails on one, all raise."""
    result, problem = None, None
    try:
        result = action()
    except Exception as error:
        problem = error
    link.meet(function, {})
    with link.committed():
        outcomes: list[tuple[Any, str | None]] = link.gather((result, None if problem is None else str(problem)))
    if problem is not None:
        raise problem
    for rank, (_, message) in enumerate(outcomes):
        if message is not None:
            raise RuntimeError(f"{function}: rank {rank} failed: {message}")
    return [result for result, _ in outcomes]


def save(link: Link, function: str, folder: Path, tree: Any) -> None:
    refuse_tracing(function)
    earlier = _on_all(link, function, lambda: _saves(link, folder)[0])
    number = max(set().union(*earlier), default=0) + 1

    def write() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        checkpoint.save(_file(link, folder, number), tree)

    _on_all(link, function, write)
    for old in earlier[link.rank]:  # only now has every rank a newer one
        _file(link, folder, old).unlink(missing_ok=True)


def _copy(leaf: Any) -> Any:
    if isinstance(leaf, xp.Array):
        return xp.empty(leaf.shape, dtype=leaf.dtype, device="cpu")
    return np.empty_like(leaf) if isinstance(leaf, np.ndarray) else leaf


def load(link: Link, function: str, folder: Path, tree: Any) -> None:
    refuse_tracing(function)
    numbers, sizes = zip(*_on_all(link, function, lambda: _saves(link, folder)))
    complete, other_sizes = set.intersection(*numbers), sorted(set().union(*sizes) - {link.size})
    if not complete and other_sizes:
        raise ValueError(
            f"{function}: {folder} was saved by {other_sizes[0]} ranks, but this job has {link.size}.\n"
            "Resume with the same number."
        )
    if not complete:
        lacking = [rank for rank, own in enumerate(numbers) if not own]
        detail = f": ranks {lacking} have no file" if 0 < len(lacking) < link.size else ""
        raise FileNotFoundError(f"{function}: {folder} holds no complete checkpoint{detail}.")
    path = _file(link, folder, max(complete))

    def load_into(target: Any) -> None:
        checkpoint.load(path, target)

    if link.size > 1:  # a rehearsal, so that one rank's damaged file leaves every rank as it was
        _on_all(link, function, lambda: load_into(xp.tree.map(_copy, tree)))
    _on_all(link, function, lambda: load_into(tree))
