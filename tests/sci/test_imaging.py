import numpy as np
import pytest

import xparray as xp
from tests.sci.support import call, close, normal
from xparray.sci import imaging


def test_flat_field_of_unsigned_counts_does_not_wrap():
    rng = np.random.default_rng(0)
    frames = rng.integers(0, 3000, (3, 5, 6), np.uint16)
    dark, flat = rng.integers(50, 400, (5, 6), np.uint16), rng.integers(900, 1200, (5, 6), np.uint16)
    expected = np.clip((frames - dark.astype(float)) / (flat - dark), 0, 2)
    assert {0.0, 2.0} <= set(expected.flat)
    close(call(imaging.flat_field, frames, dark, flat), expected)
    close(call(imaging.flat_field, frames, dark, flat, dtype=xp.float32), expected.astype(np.float32), 1e-6)


def test_flat_field_fills_dead_pixels_and_keeps_nan_in_frames():
    frames = np.array([[3, 3, 3, 3, 3, np.nan]])
    dark, flat = np.array([1, 2, 2, np.nan, np.inf, 1]), np.array([1.5, 2, 1, 5, np.inf, 2])
    close(call(imaging.flat_field, frames, dark, flat, dead=-1, max=np.inf), np.array([[4, -1, -1, -1, -1, np.nan]]))


@pytest.mark.parametrize("reverse", [False, True])
def test_normalize(reverse):
    images = np.random.default_rng(0).integers(0, 256, (2, 4, 5, 3), np.uint8)
    mean, std = [0.485, 0.456, 0.406], np.array([0.229, 0.224, 0.225])
    expected = ((images[..., :: -1 if reverse else 1] / 255 - mean) / std).transpose(0, 3, 1, 2)
    close(call(imaging.normalize, images, mean, std, reverse_channels=reverse), expected.astype(np.float32), atol=1e-6)
    assert call(imaging.normalize, images).flags.c_contiguous
    out = xp.empty((3, 3, 4, 5))
    part = out[1:, ...]
    assert imaging.normalize(xp.asarray(images), mean, std, reverse_channels=reverse, out=part) is part
    close(xp.to_numpy(out)[1:], expected)


def test_compiled_normalize_writes_into_out(compiled):
    images, out = np.arange(24, dtype=np.uint8).reshape(1, 2, 4, 3), xp.zeros((1, 3, 2, 4))
    imaging.normalize(xp.asarray(images), scale=2, out=out)
    close(xp.to_numpy(out), images.transpose(0, 3, 1, 2) / 2)


def test_a_refused_normalize_leaves_out_alone():
    out = xp.ones((1, 2, 2))
    with pytest.raises(ValueError, match="std must be finite and positive"):
        imaging.normalize(xp.zeros((2, 2, 1)), std=xp.zeros(1), out=out)
    assert xp.all(out == 1)


def test_image_gradient_equals_numpy():
    x = normal(2, 5, 6)
    close(np.stack(call(imaging.image_gradient, x)), np.stack(np.gradient(x, axis=(1, 2))))
    close(
        np.stack(call(imaging.image_gradient, x, axes=None, spacing=(1, 2, 0.5))), np.stack(np.gradient(x, 1, 2, 0.5))
    )
    down, across = call(imaging.image_gradient, np.array([[9, 3, 1]], np.uint8))
    assert (down.tolist(), across.tolist()) == ([[0, 0, 0]], [[-6, -4, -2]])


def test_gaussian_heatmap():
    keypoints = 4 + 4 * normal(2, 3, 4, 2)
    keypoints[0, 0, 1, 0] = keypoints[1, 2] = np.nan
    rows, columns = np.indices((9, 11))
    squares = (rows - keypoints[..., 0, None, None]) ** 2 + (columns - keypoints[..., 1, None, None]) ** 2
    expected = np.nan_to_num(np.exp(-squares / (2 * 1.5**2))).max(axis=2)
    close(call(imaging.gaussian_heatmap, keypoints, (9, 11), 1.5, cutoff=0), expected)
    close(call(imaging.gaussian_heatmap, keypoints, (9, 11), 1.5, cutoff=0.2), np.where(expected < 0.2, 0, expected))
    close(call(imaging.gaussian_heatmap, np.zeros((0, 2)), (2, 3), 1.0), np.zeros((2, 3)))


def test_offset_map():
    keypoints, region = np.array([[2.0, 3.0], [0.5, 1.25], [np.nan, 1.0]]), normal(5, 6) > -0.5
    offsets = np.indices((5, 6)) - keypoints[:, :, None, None]
    lengths = np.hypot(offsets[:, :1], offsets[:, 1:])
    expected = np.nan_to_num(offsets / np.where(lengths == 0, 1, lengths))
    close(call(imaging.offset_map, keypoints, (5, 6)), expected)
    close(call(imaging.offset_map, keypoints, (5, 6), region=region, radius=2), expected * region * (lengths <= 2))


def test_gradients_are_finite_at_keypoints_and_beside_missing_ones():
    keypoints = xp.asarray([[2.0, 3.0], [xp.nan, xp.nan]])
    for function in (lambda k: imaging.offset_map(k, (5, 6)), lambda k: imaging.gaussian_heatmap(k, (5, 6), 1.0)):
        gradient = xp.grad(lambda k, function=function: xp.sum(function(k)))(keypoints)
        assert xp.all(xp.isfinite(gradient)) and not xp.any(gradient[1, :])
