"""What `vmap` should give."""

import xparray as xp


def looped(f, in_axes=0):
    def run(*args):
        axes = in_axes if isinstance(in_axes, tuple) else (in_axes,) * len(args)
        size = next(xp.tree.leaves(arg)[0].shape[axis] for arg, axis in zip(args, axes) if axis is not None)

        def lane(at, arg, axis):
            return arg if axis is None else xp.tree.map(lambda x: xp.moveaxis(x, axis, 0)[at, ...], arg)

        rows = [f(*[lane(at, *pair) for pair in zip(args, axes)]) for at in range(size)]
        return xp.tree.map(lambda *column: None if column[0] is None else xp.stack(column), *rows)

    return run
