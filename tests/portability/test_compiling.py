"""The one way in which eager routines compile themselves."""

import pytest

import xparray as xp
from xparray._portable.compiling import compiled_from, lengthened, pieces


def test_a_kernel_compiles_only_large_eager_calls():
    runs = []

    @compiled_from(4)
    def scaled(x, factor):
        runs.append(xp.extra.is_tracing())
        return x * factor

    for size in (3, 3, 4, 4):
        assert xp.all(scaled(xp.ones(size), 2.0) == 2)
    assert runs == [False, False, True]
    assert scaled.compiles(4) and not xp.jit(lambda: scaled.compiles(4))()


@pytest.mark.parametrize("sizes", [(4,), (16, 8, 2)])
def test_pieces_cover_everything_in_the_given_sizes(sizes):
    for count in range(sizes[-1], 50):
        covered = [range(piece.start, piece.stop) for piece in pieces(count, sizes)]
        assert set().union(*covered) == set(range(count))
        assert set(map(len, covered)) <= set(sizes)


def test_lengthening_repeats_the_last_row():
    assert xp.to_numpy(lengthened(xp.asarray([[1, 2], [3, 4]]), 3)).tolist() == [[1, 2], [3, 4], [3, 4]]
