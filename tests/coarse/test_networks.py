import flax.linen as nn
import jax
import numpy as np
import pytest

from c2f_jax.coarse.discriminator import Discriminator, DiscriminatorSettings
from c2f_jax.coarse.generator import Generator, GeneratorSettings
from c2f_jax.coarse.losses import ImageFeatures

SMALL = Generator(GeneratorSettings(width=4, depth=4))
generate_sketches = jax.jit(SMALL.generate)


@pytest.fixture(autouse=True)
def highest_precision():
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture(scope="module")
def params():
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: SMALL.init_params(jax.random.key(0), (8, 8)))
    return jax.tree.map(lambda x: np.float32(rng.normal(0, 0.2, x.shape)), shapes)


def sample_photos(size):
    return np.random.default_rng(0).random((3, *size, 3), np.float32)


def test_default_parameter_counts_match_pix2pix():
    photos, key = np.zeros((1, 256, 256, 3), np.float32), jax.random.key(0)
    sketches = ImageFeatures(photos[..., 0], [])
    networks = (
        jax.eval_shape(Generator(GeneratorSettings()).init, key, photos),
        jax.eval_shape(Discriminator(DiscriminatorSettings()).init, key, photos, sketches),
    )
    millions = [sum(x.size for x in jax.tree.leaves(network)) / 1e6 for network in networks]
    assert millions == pytest.approx([54.41, 2.77], abs=0.01)


@pytest.mark.parametrize("size", [(1, 1), (5, 33), (37, 16)])
def test_generator_accepts_any_size_and_treats_images_independently(params, size):
    photos = sample_photos(size)
    sketches = np.asarray(generate_sketches(params, photos))
    assert sketches.shape == (3, *size)
    assert 0 <= sketches.min() <= sketches.max() <= 1
    others = np.concatenate([photos[:1], 1 - photos[1:]])
    np.testing.assert_array_equal(np.asarray(generate_sketches(params, others))[0], sketches[0])


def test_noise_is_determined_by_the_key_and_is_off_without_one(params):
    photos = sample_photos((37, 16))
    first, repeat, other = (generate_sketches(params, photos, jax.random.key(i)) for i in (0, 0, 1))
    np.testing.assert_array_equal(first, repeat)
    assert not np.allclose(first, other)
    assert not np.allclose(first, generate_sketches(params, photos))


def test_custom_modules_keep_the_scope_of_stored_models():
    module = nn.Sequential([nn.Dense(2), nn.Dense(1)], name="named")
    generator = Generator(GeneratorSettings(), custom_module=module)
    variables = jax.eval_shape(lambda: generator.init_params(jax.random.key(0), (4, 4)))
    assert {key: list(value) for key, value in variables["params"].items()} == {
        "own": ["layers_0", "layers_1"]
    }
