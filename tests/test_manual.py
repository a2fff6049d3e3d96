"""The manual's examples: all its Python, and the commands in its guides, on small stand-ins."""

import re
import shlex
from pathlib import Path

import h5py
import numpy as np
import pydicom
import pytest
from pydicom.data import get_testdata_file
from reference import noisy

import priorfield as pf
from priorfield.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def write_series(folder, sigma):
    Path(folder).mkdir()
    dataset = pydicom.dcmread(get_testdata_file("CT_small.dcm"))
    pixels = dataset.pixel_array
    for n in range(3):
        dataset.PixelData = noisy(pixels, sigma, n).astype(pixels.dtype).tobytes()
        dataset.ImagePositionPatient[2], dataset.SOPInstanceUID = 5 * n, f"1.2.3.{n + 1}"
        dataset.save_as(f"{folder}/{n}.dcm")


@pytest.fixture
def names(tmp_path, monkeypatch, photo, rng):
    """The files and the variables that the pages take for granted."""
    monkeypatch.chdir(tmp_path)
    write_series("series", 30)
    write_series("full-dose", 0)
    Path("scan.dcm").write_bytes(Path("series/0.dcm").read_bytes())
    cells = rng.poisson(np.broadcast_to(photo[:96, :96] / 4, (2, 2, 96, 96))).astype(np.float32)
    pf.write("cells.ome.tif", pf.Image(cells, (1e-3, 2e-4, 2e-4), channel_axis=1))
    angles, slices = np.arange(48) * np.pi / 48, np.pad(photo[:40, :40], 12)[None].repeat(2, 0)
    beam = pf.ParallelBeam(angles, 64)
    counts = rng.poisson(1e4 * np.exp(-beam.forward(slices / 5e3))) + 100
    flat, dark = np.full((3, 2, 64), 1e4 + 100), np.full((3, 2, 64), 100)
    with h5py.File("scan.h5", "w") as file:
        fields = {
            "data": counts,
            "data_white": flat,
            "data_dark": dark,
            "theta": np.rad2deg(angles),
        }
        file.create_group("exchange").update(fields)
    y, kernel = noisy(photo[:48, :48], 20), np.ones((3, 3)) / 9
    pf.write("volume.h5", np.stack([y] * 3))
    tune = pytest.importorskip("torch") and pf.tune
    monkeypatch.setattr(pf, "tune", lambda *given, **more: tune(*given, **more | {"steps": 1}))
    variables = {"y": y, "blurred": y, "kernel": kernel, "known": rng.random(y.shape) < 0.5}
    variables |= {"operator": pf.Blur(kernel), "images": [photo], "angles": angles}
    variables |= {"counts": counts, "flat": flat, "dark": dark, "sinogram": np.log(1e4 / counts)}
    return variables | {"pf": pf, "np": np}


@pytest.mark.filterwarnings("ignore:tuning left")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_examples_run(page, names):
    pytest.importorskip("dask")
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python":
            exec(code, names)
        elif language == "sh" and page.parent.name == "guides":
            for line in code.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                with pytest.raises(SystemExit) as exit:
                    main(arguments)
                assert (program, exit.value.code) == ("priorfield", 0)
