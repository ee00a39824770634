import functools

import jax
import numpy as np
import pytest

from c2f_jax.runtime.batching import map_batch, run_batched, switch_rows
from c2f_jax.runtime.cpu import traced_for

ROWS = np.random.default_rng(0).random((9, 2), np.float32)


def scale_rows(factor, rows):
    return factor * rows


@pytest.mark.parametrize("row_count", [1, 4, 9])
def test_chunks_of_a_symbolic_batch_equal_the_whole(row_count):
    function = functools.partial(map_batch, lambda row: row.cumsum(), accelerator_chunk_size=4)
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("B, 2"), np.float32)
    with traced_for("gpu"):
        program = jax.export.export(jax.jit(function))(batch)
    np.testing.assert_array_equal(program.call(ROWS[:row_count]), ROWS[:row_count].cumsum(1))


def test_run_batched_compiles_once_for_all_batch_sizes_and_is_transparent_to_grad():
    shapes = []

    def record_shape(factor, rows):
        shapes.append(rows.shape)
        return factor * rows

    for row_count in (2, 9):
        actual = run_batched(record_shape, 2.0, ROWS[:row_count])
        np.testing.assert_array_equal(actual, 2 * ROWS[:row_count])
    assert len(shapes) == 1
    gradient = jax.grad(lambda factor: run_batched(scale_rows, factor, ROWS).sum())(2.0)
    assert gradient == pytest.approx(ROWS.sum())


@pytest.mark.parametrize("threshold", [0, 0.5, 1])
def test_switch_rows_equals_where_for_concrete_and_traced_flags(threshold):
    def switch_scale(flags):
        return switch_rows(flags, lambda flag: functools.partial(scale_rows, 2 + flag), ROWS)

    flags = ROWS[:, 0] > threshold
    expected = np.where(flags[:, None], 3 * ROWS, 2 * ROWS)
    np.testing.assert_array_equal(switch_scale(flags), expected)
    np.testing.assert_array_equal(jax.jit(switch_scale)(flags), expected)
