"""A step's compiled stages and the messages between them, for one choice of which gradients are dense or rows.

Ranks push each stretch of their weighted gradients to its owner, which adds them up. Then all pull from the owners
either the sums (`Replicated`) or the updated weights (`Sharded`).
"""

from typing import Any, NamedTuple, TypeAlias

import xparray as xp
from xparray import Array

from ..nn import RowGrad
from ..optim import Optimizer
from ..optim._optimizer import Arrays, _as_reals, _from_reals, _store, all_finite
from . import _rows
from ._layout import Bucket, Span, Stream, divide, flat, owned_by, streams_of, unpack
from ._wire import Packet, Wire

Gradients: TypeAlias = dict[str, Array | RowGrad]


class Carried(NamedTuple):
    """What rounding has held back, as real vectors by parameter name. Each dict is empty if its kind is not carried."""

    gradients: Arrays  # of the whole parameter, without any loss scale
    updates: Arrays  # of this rank's slice


def real_vector(x: Array) -> Array:
    return flat(_as_reals(x))


def _shaped_like(vector: Array, like: Array) -> Array:
    return _from_reals(xp.reshape(vector, like.shape + (2,) * (vector.size != like.size)), like)


def own_slices(vectors: Arrays, buckets: list[Bucket], rank: int) -> Arrays:
    own = owned_by(buckets, rank)
    return {name: vector[slice(*own[name][1:]) if name in own else slice(0)] for name, vector in vectors.items()}


def _update(opt: Optimizer, params: Arrays, grads: Gradients) -> Array | None:
    return opt.step(params, {name: grads.get(name) for name in params})


class Step:
    """What the arrangements share: the push of the dense gradients, and the errors that it carries."""

    streams: list[Stream]

    def __init__(self, wire: Wire, params: Arrays, dense: list[str], sparse: list[str]) -> None:
        self.wire, self.link, self.dense, self.sparse = wire, wire.link, dense, sparse
        self.device = next(iter(params.values())).device
        self._encode_gradients = xp.jit(self._encoded_gradients)

    def run(self, opt: Optimizer, params: Arrays, grads: Gradients, weight: float, carried: Carried) -> Array | None:
        raise NotImplementedError

    def _dense_gradients(self, params: Arrays, grads: Gradients) -> Arrays:
        """Another rank may have a dense gradient where this one has rows, or none."""
        found = {}
        for name in self.dense:
            grad = grads.get(name)
            if isinstance(grad, RowGrad):
                grad = grad.to_dense(params[name].shape[0])
            found[name] = xp.zeros_like(params[name]) if grad is None else grad
        return found

    def _row_gradients(self, params: Arrays, grads: Any, weight: float) -> dict[str, _rows.Rows]:
        return {name: _rows.weighted(grads.get(name), params[name], weight) for name in self.sparse}

    def _push(
        self, opt: Optimizer, params: Arrays, grads: Gradients, weight: float, errors: Arrays
    ) -> tuple[list[Array], list[Packet], list[Array]]:
        """For each stream: this rank's stretch, what the others sent of it, and what rounding lost of the rest."""
        factor = xp.asarray(weight, dtype=opt._lr.dtype, device=self.device)
        own, packets, lost = self._encode_gradients(
            self._dense_gradients(params, grads), factor, errors, opt._loss_scale
        )
        return own, self.wire.push(self.streams, packets), lost

    def _encoded_gradients(
        self, grads: Arrays, weight: Array, errors: Arrays, loss_scale: Array | None
    ) -> tuple[list[Array], list[Packet], list[Array]]:
        vectors = {name: real_vector(grad) for name, grad in grads.items()}
        own, packets, lost = [], [], []
        for stream in self.streams:
            vector, error = stream.pack(vectors), None
            vector = vector * xp.astype(weight, vector.dtype)
            if errors:
                carried = stream.pack(errors)
                vector = vector + (carried if loss_scale is None else carried * xp.astype(loss_scale, vector.dtype))
                lost.append(error := xp.zeros_like(vector))
            own.append(vector[stream.stretch(self.link.rank)])
            packets.append(self.wire.encode(vector, error))
        return own, packets, lost

    def _carry(
        self, opt: Optimizer, errors: Arrays, lost: list[Array], own_lost: list[Array], taken: Array | None
    ) -> None:
        """Store the new errors. A rank does not round what it pushes to itself, so `own_lost` takes that place."""
        vectors = []
        for stream, whole, own in zip(self.streams, lost, own_lost):
            stretch = stream.stretch(self.link.rank)
            vector = xp.concat([whole[: stretch.start], own, whole[stretch.stop :]])
            vectors.append(vector if opt._loss_scale is None else vector / xp.astype(opt._loss_scale, vector.dtype))
        for name, error in unpack([stream.spans for stream in self.streams], vectors).items():
            errors[name][...] = error if taken is None else xp.where(taken, error, errors[name])

    def _decoded(self, streams: list[Stream], packets: list[Packet], params: Arrays) -> Arrays:
        vectors = [self.wire.decode(packet, stream.bounds[-1]) for stream, packet in zip(streams, packets)]
        found = unpack([stream.spans for stream in streams], vectors)
        return {name: _shaped_like(vector, params[name]) for name, vector in found.items()}


class Alone(Step):
    """A world of one sends nothing, so it rounds nothing."""

    _update = staticmethod(xp.jit(_update))

    def run(self, opt: Optimizer, params: Arrays, grads: Gradients, weight: float, carried: Carried) -> Array | None:
        rows = self._row_gradients(params, grads, weight)
        return self._update(opt, params, grads | {name: rows[name].padded().to_device(self.device) for name in rows})


class Replicated(Step):
    """Every rank decodes the same sums and makes the same update."""

    def __init__(self, wire: Wire, params: Arrays, dense: list[str], sparse: list[str]) -> None:
        super().__init__(wire, params, dense, sparse)
        buckets = divide({name: real_vector(params[name]) for name in dense}, self.link.size, wire.unit)
        self.streams = streams_of(buckets, set(dense), wire.unit)
        self._encode_sums, self._apply = xp.jit(self._encoded_sums), xp.jit(self._applied)

    def run(self, opt: Optimizer, params: Arrays, grads: Gradients, weight: float, carried: Carried) -> Array | None:
        own, pushed, lost = self._push(opt, params, grads, weight, carried.gradients)
        packets, own_lost = self._encode_sums(own, pushed, bool(lost))
        packets = self.wire.pull(self.streams, packets)
        heights = {name: params[name].shape[0] for name in self.sparse}
        sums = _rows.summed(self.link, self._row_gradients(params, grads, weight), heights)
        rows = {name: each.padded().to_device(self.device) for name, each in sums.items()}
        return self._apply(opt, params, packets, rows, carried.gradients, lost, own_lost)

    def _encoded_sums(self, own: list[Array], pushed: list[Packet], carries: bool) -> tuple[list[Packet], list[Array]]:
        sums = list(map(self.wire.total, own, pushed))
        lost = [xp.zeros_like(total) for total in sums if carries]
        return [self.wire.encode(total, lost[at] if carries else None) for at, total in enumerate(sums)], lost

    def _applied(
        self,
        opt: Optimizer,
        params: Arrays,
        packets: list[Packet],
        rows: dict[str, RowGrad],
        errors: Arrays,
        lost: list[Array],
        own_lost: list[Array],
    ) -> Array | None:
        taken = _update(opt, params, {**self._decoded(self.streams, packets, params), **rows})
        self._carry(opt, errors, lost, own_lost, taken)
        return taken


class Sharded(Step):
    """Each rank updates its own slice. With a codec, the change of the weights is pulled in place of the weights."""

    def __init__(
        self, wire: Wire, params: Arrays, dense: list[str], sparse: list[str], buckets: list[Bucket], is_lazy: bool
    ) -> None:
        super().__init__(wire, params, dense, sparse)
        self.buckets, self.is_lazy = buckets, is_lazy
        self.streams = streams_of(buckets, set(dense), wire.unit)
        # Unless the update is lazy, a gradient for some rows changes them all.
        self.pulled = streams_of(buckets, set(dense if is_lazy else dense + sparse), wire.unit)
        owned = [owned_by(buckets, rank) for rank in range(self.link.size)]
        self.tables = {
            name: _rows.SlicedTable(params[name], [each.get(name, Span(name, 0, 0)) for each in owned], self.link.rank)
            for name in sparse
        }
        self._add_up, self._update, self._apply = xp.jit(self._sums), xp.jit(self._updated), xp.jit(self._applied)

    def run(self, opt: Optimizer, params: Arrays, grads: Gradients, weight: float, carried: Carried) -> Array | None:
        own, pushed, lost = self._push(opt, params, grads, weight, carried.gradients)
        ranges = {name: table.ranges for name, table in self.tables.items()}
        rows = _rows.push(self.link, self._row_gradients(params, grads, weight), ranges)
        entries = {name: table.entries(rows[name]) for name, table in self.tables.items()}
        sparse = {name: each.padded().to_device(self.device) for name, each in entries.items()}
        sums, finite = self._add_up(own, pushed, sparse, opt._loss_scale, opt.skip_nonfinite)
        if finite is not None and self.link.any([not xp.to_numpy(finite)])[0]:
            return xp.asarray(False, device=self.device)
        slices = own_slices({name: real_vector(array) for name, array in params.items()}, self.buckets, self.link.rank)
        packets = self._update(opt, slices, sums, sparse, carried.updates)
        self._apply(opt, params, self.wire.pull(self.pulled, packets), carried.gradients, lost)
        if self.is_lazy:
            self._pull_rows(params, slices, rows, entries)
        return finite

    def _sums(
        self, own: list[Array], pushed: list[Packet], rows: dict[str, RowGrad], loss_scale: Array | None, checks: bool
    ) -> tuple[list[Array], Array | None]:
        sums = list(map(self.wire.total, own, pushed))
        if not checks:
            return sums, None
        grads = sums + [each.values for each in rows.values()]
        unscaled = grads if loss_scale is None else [grad / xp.astype(loss_scale, grad.dtype) for grad in grads]
        return sums, all_finite(unscaled, self.device)

    def _updated(
        self, opt: Optimizer, slices: Arrays, sums: list[Array], rows: dict[str, RowGrad], lags: Arrays
    ) -> list[Packet]:
        layouts = [stream.parts[self.link.rank] for stream in self.pulled]
        names = [span.name for spans in layouts for span in spans]
        # A parameter of which this rank owns nothing is stepped too, which keeps the counters the same on every rank.
        grads: Gradients = {name: xp.zeros_like(slices[name]) for name in self.dense}
        grads |= unpack([stream.parts[self.link.rank] for stream in self.streams], sums) | rows
        # The optimizer works on the weights as they would be without rounding.
        exact = slices | {name: slices[name] + lags[name] for name in names if lags}
        _update(opt, exact, grads)
        sent = {name: exact[name] - slices[name] if lags else exact[name] for name in names}
        vectors = [
            xp.concat([sent[span.name] for span in spans] or [slices[stream.spans[0].name][:0]])
            for spans, stream in zip(layouts, self.pulled)
        ]
        lost = [xp.zeros_like(vector) for vector in vectors]
        packets = list(map(self.wire.encode, vectors, lost))
        for name, lag in unpack(layouts, lost).items() if lags else ():
            lags[name][...] = lag
        return packets

    def _applied(
        self, opt: Optimizer, params: Arrays, packets: list[Packet], errors: Arrays, lost: list[Array]
    ) -> None:
        for name, value in self._decoded(self.pulled, packets, params).items():
            params[name][...] = value if self.wire.codec is None else params[name] + value
        nothing = [xp.zeros_like(whole[stream.stretch(self.link.rank)]) for stream, whole in zip(self.streams, lost)]
        self._carry(opt, errors, lost, nothing, None)

    def _pull_rows(
        self, params: Arrays, slices: Arrays, rows: dict[str, _rows.Rows], entries: dict[str, _rows.Rows]
    ) -> None:
        own = {}
        for name, table in self.tables.items():
            values = xp.take(slices[name], xp.asarray(entries[name].indices, device=self.device))
            own[name] = table.beginning_here(rows[name]), xp.to_numpy(values)
        for name, pulled in _rows.pull(self.link, own).items():
            new = self.tables[name].whole_rows(*pulled).to_device(self.device)
            _store(params[name], new.indices, new.values)
