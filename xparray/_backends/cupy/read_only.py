"""Which memory another library shared for reading only. CuPy has no flag for it."""

import weakref

from ..._core.backend import Native

_owners: set[int] = set()  # the ids of living arrays


def _owner(data: Native) -> Native:
    return data if data.base is None else data.base


def mark_read_only(data: Native) -> None:
    owner = _owner(data)
    _owners.add(id(owner))
    weakref.finalize(owner, _owners.discard, id(owner))


def is_read_only(data: Native) -> bool:
    return bool(_owners) and id(_owner(data)) in _owners
