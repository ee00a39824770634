import functools

import numpy as np
import pytest

from c2f_jax import FineSettings
from c2f_jax.inference.stages import refine_with_qp
from c2f_jax.runtime import traces

(SEGMENTER,) = traces._PACKAGE.rglob("selfie_segmentation.npz")


@pytest.fixture
def call(tmp_path, monkeypatch):
    """Calls a function as a new process would, and returns its result and whether it was traced."""
    monkeypatch.setattr(traces, "directory", tmp_path)

    def call_cached(name="f", settings=FineSettings(), size=3):  # noqa: B008
        calls, arguments = [], (settings, np.ones(size, np.float32))

        def scale_values(settings, x):
            calls.append(x)
            return settings.alpha * settings.candidates * x

        scale_values.__qualname__ = name
        monkeypatch.setattr(traces, "_PROGRAMS", {})
        return float(traces.load_program(scale_values, *arguments)(*arguments).sum()), bool(calls)

    return call_cached


def test_a_trace_is_reused_only_for_the_same_name_shapes_settings_and_code(call, monkeypatch):
    assert [call(), call()] == [(3000, True), (3000, False)]
    assert call(settings=FineSettings(alpha=1.0)) == (30, False)
    assert call(settings=FineSettings(candidates=1)) == (300, True)
    assert [call(size=4), call(name="g")] == [(4000, True), (3000, True)]
    monkeypatch.setattr(traces, "_get_code_version", lambda: ("later",))
    assert call() == (3000, True)


def test_a_damaged_trace_is_replaced(call, tmp_path):
    call()
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert [call(), call()] == [(3000, True), (3000, False)]


def test_only_the_packages_named_functions_are_cached(call):
    assert traces.is_cacheable(refine_with_qp)
    assert not any(map(traces.is_cacheable, (call, np.sum, functools.partial(refine_with_qp))))


def test_the_code_version_changes_with_the_segmenter_weights(tmp_path, monkeypatch):
    weights = tmp_path / SEGMENTER.relative_to(traces._PACKAGE)
    weights.parent.mkdir(parents=True)
    monkeypatch.setattr(traces, "_PACKAGE", tmp_path)
    versions = set()
    for content in (b"old", b"new"):
        weights.write_bytes(content)
        versions.add(traces._get_code_version.__wrapped__())
    assert len(versions) == 2
