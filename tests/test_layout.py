"""Imports point down the list of layers, so there is no cycle between packages."""

import ast

from tests.conftest import ROOT

LAYERS = [
    *("cli", "web", "experiments", "export", "training", "inference", "migrations"),
    *("style_transfer", "baselines", "express", "recognition", "coarse", "fine", "faces"),
    *("qp", "metrics", "nn", "data", "image", "runtime", "io", "settings", "allocator", "errors"),
]


def iterate_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("c2f_jax"):
            for alias in node.names:
                yield f"{node.module}.{alias.name}".split(".")[1]


def test_no_package_imports_a_higher_one():
    upward = {
        f"{path.relative_to(ROOT)} imports {imported}"
        for index, layer in enumerate(LAYERS)
        for path in (*ROOT.glob(f"c2f_jax/{layer}/**/*.py"), *ROOT.glob(f"c2f_jax/{layer}.py"))
        for imported in iterate_imported_packages(path)
        if imported not in LAYERS[index:]
    }
    assert not upward
