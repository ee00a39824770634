import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from c2f_jax.coarse.custom_modules import apply_in_training, describe_module
from c2f_jax.coarse.generator import Generator, GeneratorSettings

PHOTOS = np.random.default_rng(0).random((2, 6, 5, 3), np.float32)


class Network(nnx.Module):
    def __init__(self, rate=0.0, width=2):
        rngs = nnx.Rngs(0)
        self.rate, self.norm = rate, nnx.BatchNorm(3, momentum=0.75, rngs=rngs)
        self.layers = nnx.List([nnx.Linear(3, width, rngs=rngs), nnx.Dropout(rate, rngs=rngs)])
        self.calls = nnx.Variable(jnp.int32(0))

    def __call__(self, photos):
        self.calls[...] += 1
        return self.layers[1](self.layers[0](self.norm(photos))).mean(-1)


def wrap_network(network):
    generator = Generator(GeneratorSettings(), custom_module=network)
    return generator, jax.jit(generator.init_params, static_argnums=1)(jax.random.key(1), (6, 5))


def test_adapter_keeps_the_weights_and_the_modes_of_the_instance():
    generator, variables = wrap_network(network := Network())
    kernel, key = np.asarray(network.layers[0].kernel[...]), jax.random.key(0)
    np.testing.assert_array_equal(variables["params"]["own"]["layers"]["0"]["kernel"], kernel)
    with jax.default_matmul_precision("highest"):
        output, collections = jax.jit(lambda x: apply_in_training(generator, x, key, PHOTOS))(
            variables
        )
        inferred = jax.jit(generator.generate)(variables | collections, PHOTOS)

    mean, variance = PHOTOS.mean((0, 1, 2)), PHOTOS.var((0, 1, 2))
    expected = ((PHOTOS - mean) / np.sqrt(variance + 1e-5) @ kernel).mean(-1)
    np.testing.assert_allclose(output, expected, atol=1e-5)
    expected = ((PHOTOS - mean / 4) / np.sqrt(0.75 + variance / 4 + 1e-5) @ kernel).mean(-1)
    np.testing.assert_allclose(inferred, expected, atol=1e-5)
    assert (collections["state"]["own"]["calls"], network.calls[...]) == (1, 0)


def test_dropout_follows_the_key_and_is_off_without_one():
    generator, variables = wrap_network(Network(rate=0.5))
    generate = jax.jit(generator.generate)
    first, repeat, other = (generate(variables, PHOTOS, jax.random.key(i)) for i in (0, 0, 1))
    np.testing.assert_array_equal(first, repeat)
    assert not np.allclose(first, other)
    expected = (PHOTOS @ np.asarray(generator.custom_module.layers[0].kernel[...])).mean(-1)
    assert np.asarray(generate(variables, PHOTOS)) == pytest.approx(expected, abs=1e-3)


def test_description_names_the_attributes_and_the_parameter_count():
    assert describe_module(Network(0.5)) == "Network(rate=0.5, 14 parameters)"
    assert describe_module(Network(0.5, width=3)) == "Network(rate=0.5, 18 parameters)"
