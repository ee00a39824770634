import jax
import numpy as np
import pytest

from c2f_jax.data.augment import AugmentSettings, augment_pair
from c2f_jax.data.backgrounds import detect_backdrop, whiten_paper
from tests.synthetic import make_faces

PHOTOS, SKETCHES = make_faces(1)
DISABLED = {"shift": 0, "flip": 0.0, "grey": 0.0}


def sample_augmentations(photo, sketch, **settings):
    photo, sketch = jax.device_put((photo, sketch))
    augment = jax.vmap(lambda key: augment_pair(key, photo, sketch, AugmentSettings(**settings)))
    key = jax.random.key(0, impl="unsafe_rbg")  # Compiles several times as fast as Threefry.
    return jax.device_get(jax.jit(lambda: augment(jax.random.split(key, 32)))())


@pytest.mark.parametrize(("warp", "tolerance"), [(0.0, 0), (1.0, 0.02)])
def test_geometric_transforms_apply_to_both_images(warp, tolerance):
    ramp = np.add.outer(np.arange(48), 2 * np.arange(40)).astype(np.float32) / 128
    photos, sketches = sample_augmentations(ramp[..., None].repeat(3, -1), ramp, warp=warp)
    np.testing.assert_allclose(photos[..., 0], sketches, atol=tolerance)
    mirrored = sketches[:, 24, 0] > sketches[:, 24, -1]
    assert 8 < mirrored.sum() < 24
    assert len(np.unique(sketches, axis=0)) > 25


def test_photometric_transforms_leave_the_sketch_unchanged():
    settings = {**DISABLED, "skin": 1.0, "light": 1.0, "degrade": 1.0}
    photos, sketches = sample_augmentations(PHOTOS[0], SKETCHES[0], **settings)
    assert (sketches == SKETCHES[0]).all()
    assert 0 <= photos.min() <= photos.max() <= 1
    assert np.ptp(photos.mean((1, 2, 3))) > 0.3


def test_background_replaces_only_the_backdrop():
    photo = np.ones((48, 40, 3), np.float32)
    photo[14:, 8:32] = 0.3
    photo[22:27, 17:23] = 1  # the white of an eye, as white as the wall
    mask = np.asarray(jax.jit(detect_backdrop)(photo))[..., 0]
    assert (mask[:14] == 1).all()
    assert (mask[17:, 11:29] == 0).all()
    photos, _ = sample_augmentations(photo, SKETCHES[0], **DISABLED, background=1.0)
    assert (photos[:, 17:, 11:29] == photo[17:, 11:29]).all()
    assert photos[:, :14].std(0).min() > 0.1


def test_paper_is_whitened_only_if_a_white_backdrop_is_dimmed(monkeypatch):
    # At this probability no clutter is used, so it need not be compiled.
    monkeypatch.setattr("c2f_jax.data.augment.generate_clutter", lambda *_: 0.0)
    photo, paper = np.ones((48, 40, 3), np.float32), np.full((48, 40), 0.85, np.float32)
    photo[14:, 8:32] = 0.3
    photos, sketches = sample_augmentations(photo, paper, **DISABLED, background=1e-9, light=1.0)
    wall, whitened = photos[:, :14].min(-1), sketches[:, 0, 0] > 0.95
    white, dim = wall.min((1, 2)) > 0.97, wall.max((1, 2)) < 0.94
    assert min(white.sum(), dim.sum()) > 3
    assert whitened[dim].all()
    assert not whitened[white].any()


def test_whiten_paper_changes_only_grey_paper():
    sketch = np.ones((48, 40), np.float32)
    sketch[20:30] = 0.4
    np.testing.assert_array_equal(jax.jit(whiten_paper)(sketch), sketch)
    np.testing.assert_allclose(jax.jit(whiten_paper)(0.85 * sketch), sketch, atol=0.03)
