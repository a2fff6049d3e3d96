"""Damaged and oversized input, and awkward installs."""

import contextlib
import io
import json
import os
import subprocess
import sys
import traceback
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st

import priorfield as pf
from priorfield.estimator.passes import neutral_tuning
from priorfield.io.table import read_table

NUMBERS = st.sampled_from([0, -1, 1, 2, 7, -70, 10**6, 1e-6, 0.5, -0.5, 1e3, np.nan, np.inf])
NUMBERS |= st.sampled_from([1e19, -1e19, 1e-19, 1e154, 1e-308, 7e307])
JSON = st.recursive(
    st.none() | st.booleans() | NUMBERS | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=3,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


@pytest.fixture(scope="module")
def originals(folder, photo):
    tuned = reference.random_prior(np.random.default_rng(0), (2, 2))
    tuning = neutral_tuning(tuned.mixture, 2, 4)._replace(roots=tuned.covariances)
    tuned.schedule = pf.Schedule(tuning=tuning)
    implicit = pf.train(photo / 100, "implicit", components=2, epochs=1)
    for number, prior in enumerate((tuned, implicit, pf.QGGMRF(c=1, sigma=1))):
        prior.save(folder / f"{number}.npz")
    return [dict(np.load(folder / f"{number}.npz")) for number in range(3)]


def refused_or_sound(path):
    try:
        prior, y = pf.load_prior(path), np.random.default_rng(0).normal(size=(12, 12))
        with np.errstate(all="ignore"):
            assert np.isfinite(pf.solve(y, prior=prior, noise=1, iterations=2).image).all()
    except ValueError as error:
        # NumPy raises these too, from lines of ours that raise nothing themselves.
        origin = traceback.extract_tb(error.__traceback__)[-1]
        assert Path(origin.filename).is_relative_to(Path(pf.__file__).parent), error
        assert origin.line.startswith("raise "), error


def places(tree):
    keys = tree if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ()
    return [place for key in keys for place in [(tree, key), *places(tree[key])]]


@settings(max_examples=300)
@given(st.data())
def test_a_prior_file_with_any_setting_is_refused_or_works(folder, originals, data):
    arrays = dict(originals[data.draw(st.sampled_from([0, 0, 1, 2]))])
    metadata = json.loads(arrays["metadata"].item())
    owner, key = places(metadata)[data.draw(st.integers(0, len(places(metadata)) - 1))]
    owner[key] = data.draw(JSON)
    np.savez(folder / "changed.npz", **arrays | {"metadata": json.dumps(metadata)})
    refused_or_sound(folder / "changed.npz")


@settings(max_examples=150)
@given(st.data())
def test_a_prior_file_with_any_array_is_refused_or_works(folder, originals, data):
    arrays = dict(originals[data.draw(st.integers(0, 1))])
    name = data.draw(st.sampled_from(sorted({*arrays} - {"metadata"})))
    old = np.atleast_1d(arrays[name])
    changes = [
        old[:0],
        old[:1],
        old.T,
        old[..., None],
        -old,
        0 * old,
        old * np.nan,
        old.astype(str),
    ]
    np.savez(folder / "changed.npz", **arrays | {name: changes[data.draw(st.integers(0, 7))]})
    refused_or_sound(folder / "changed.npz")


@settings(max_examples=300)
@given(st.text("0123456789.,;e-+ \t\r\n#\"'x\ufeffnaif", max_size=30) | st.binary(max_size=12))
def test_any_text_is_a_table_of_numbers_or_is_refused(folder, text):
    (folder / "table.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    with contextlib.suppress(ValueError):
        table = read_table(folder / "table.txt")
        assert table.ndim == 2 and table.size


@given(
    st.sampled_from([(24, 25), (2, 17, 30), (1, 1, 20, 20), (20, 21, 3)]),
    st.floats(-12, 12),
    st.floats(-1e3, 1e3),
    st.sampled_from(["fast", "balanced"]),
)
def test_scale_and_offset_change_nothing(shape, power, shift, effort):
    y, scale = np.cumsum(np.random.default_rng(0).normal(size=shape), axis=-2), 10**power
    moved = pf.denoise(scale * (y + shift), noise=scale, effort=effort) / scale - shift
    assert reference.rmse(moved, pf.denoise(y, noise=1, effort=effort)) < 0.01


def python(code, *arguments, **environment):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.skipif(sys.platform != "linux", reason="it caps the address space")
def test_oversized_input_is_refused_under_a_memory_cap(tmp_path):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("data", (4096,) * 3, "u2", chunks=True)
    header = io.BytesIO()
    layout = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
    np.lib.format.write_array_header_1_0(header, layout)
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("means.npy", header.getvalue())
    code = """if 1:
        import resource, sys, numpy as np, priorfield as pf
        resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
        for attempt in (
            lambda: pf.read(sys.argv[1] + "/huge.h5"),
            lambda: pf.load_prior(sys.argv[1] + "/huge.npz"),
            lambda: pf.train(np.eye(99), patch=64),
            lambda: pf.train(np.eye(99), components=10**6),
        ):
            try:
                attempt()
            except ValueError as error:
                print(error)
    """
    lines = python(code, tmp_path, OPENBLAS_NUM_THREADS="1").stdout.splitlines()
    causes = "the limit is", "damaged", "more than 1024", "at most 4096"
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))


def test_compiling_is_announced_and_needs_no_cache_folder(tmp_path):
    code = """if 1:
        import sys, numpy as np, numba.core.caching as caching
        if sys.argv[1] == "read-only":
            caching.CacheImpl._locator_classes = []
        from priorfield.kernels.patches import shrink_detail
        shrink_detail(np.eye(2), np.ones(2))
    """
    runs = [
        python(code, case, NUMBA_CACHE_DIR=str(tmp_path)) for case in ("new", "old", "read-only")
    ]
    assert [run.returncode for run in runs] == [0, 0, 0]
    assert ["compiling" in run.stderr for run in runs] == [True, False, True]
    assert "NUMBA_CACHE_DIR" in runs[2].stderr
