"""The manual's examples: all its Python on small stand-ins, and its guides at full size too."""

import re
import shlex
import shutil
from pathlib import Path

import h5py
import numpy as np
import pydicom
import pytest
from pydicom.data import get_testdata_file
from reference import noisy
from scipy import ndimage

import priorfield as pf
from priorfield.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


GUIDES = [page for page in PAGES if page.parent.name == "guides" and "```sh" in page.read_text()]


def write_series(folder, sigma, count, zoom):
    """The noise is stronger on one side, as a patient's is."""
    Path(folder).mkdir()
    dataset = pydicom.dcmread(get_testdata_file("CT_small.dcm"))
    pixels = ndimage.zoom(dataset.pixel_array, zoom, order=1)
    dataset.Rows, dataset.Columns = pixels.shape
    levels = sigma * np.linspace(0.6, 1.4, len(pixels))
    for n in range(count):
        values = pixels + levels * noisy(0 * pixels, 1, n)
        dataset.PixelData = values.astype(pixels.dtype).tobytes()
        dataset.ImagePositionPatient[2], dataset.SOPInstanceUID = 5 * n, f"1.2.3.{n + 1}"
        dataset.save_as(f"{folder}/{n}.dcm")


@pytest.fixture
def names(request, tmp_path, monkeypatch, photo, rng):
    """The files and the variables that the pages take for granted."""
    monkeypatch.chdir(tmp_path)
    is_full = getattr(request, "param", None) == "full size"
    for folder, sigma in (("series", 30), ("full-dose", 0)):
        write_series(folder, sigma, *((60, 3) if is_full else (3, 1)))
    Path("scan.dcm").write_bytes(Path("series/0.dcm").read_bytes())
    shape = (17, 2, 512, 512) if is_full else (2, 2, 96, 96)
    scene = ndimage.zoom(photo[:96, :96] / 4, shape[-1] / 96, order=1)
    cells = rng.poisson(np.broadcast_to(scene, shape)).astype(np.float32)
    pf.write("cells.ome.tif", pf.Image(cells, (1e-3, 2e-4, 2e-4), channel_axis=1))
    views, rows, zoom = (180, 60, 4) if is_full else (48, 2, 1)
    angles, beam = (turn := np.arange(views) * np.pi / views), pf.ParallelBeam(turn, 64 * zoom)
    section = np.pad(photo[: 40 * zoom, : 40 * zoom], 12 * zoom) / 5e3 / zoom
    counts = rng.poisson(1e4 * np.exp(-beam.forward(section))[:, None].repeat(rows, 1)) + 100
    flat, dark = (np.full((3, rows, 64 * zoom), level) for level in (1e4 + 100, 100))
    with h5py.File("scan.h5", "w") as file:
        fields = {
            "data": counts,
            "data_white": flat,
            "data_dark": dark,
            "theta": np.rad2deg(angles),
        }
        file.create_group("exchange").update(fields)
    shutil.copy("scan.h5", "next.h5")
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
    run(page, names)


@pytest.mark.filterwarnings("ignore:tuning left")
@pytest.mark.parametrize("names", ["full size"], indirect=True)
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_the_guides_commands_run_at_full_size(page, names):
    run(page, None)


def run(page, names):
    """Its Python too, if the `names` for that are given."""
    pytest.importorskip("dask")
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python" and names is not None:
            exec(code, names)
        elif language == "sh" and page in GUIDES:
            for line in code.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                with pytest.raises(SystemExit) as exit:
                    main(arguments)
                assert (program, exit.value.code) == ("priorfield", 0)
