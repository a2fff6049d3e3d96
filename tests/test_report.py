import shutil
from pathlib import Path

import numpy as np
import pydicom
import pytest
from playwright.sync_api import sync_playwright
from reference import noisy

import priorfield as pf
from priorfield.cli import main
from priorfield.report.command import without_paths

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def report(head_file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset = pydicom.dcmread(head_file)
    dataset.PatientName, dataset.PatientID = "Confidential^Testpatient", "ID4711"
    Path("confidential_id4711").mkdir()
    dataset.save_as("confidential_id4711/in.dcm")
    with pytest.raises(SystemExit) as stop:
        main(["denoise", "confidential_id4711/in.dcm", f"{MARKUP}.dcm", "--report", "r.html"])
    assert not stop.value.code
    return tmp_path / "r.html"


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("denoise 4711 auto --noise 20 --keep=0.3", "denoise FILE FILE --noise 20 --keep=0.3"),
        ("denoise --overwrite 4711 out --prior ct", "denoise --overwrite FILE FILE --prior ct"),
        ("deblur --kernel=ann.csv --prior ann.npz", "deblur --kernel=FILE --prior FILE"),
        ("reconstruct --series ann/x --angles ann", "reconstruct --series FILE --angles FILE"),
        ("reconstruct --flat 4711 --dark 100", "reconstruct --flat FILE --dark 100"),
        ("reconstruct --fan 400 550 4711", "reconstruct --fan 400 550 FILE"),
        ("denoise -- --ann --tissue soft=2", "denoise FILE FILE --tissue soft=2"),
    ],
)
def test_a_command_is_shown_without_any_path(tmp_path, monkeypatch, given, shown):
    monkeypatch.chdir(tmp_path)
    Path("4711").mkdir()
    assert without_paths(["priorfield", *given.split()]) == f"priorfield {shown}"


def test_a_prior_file_is_named_neither_in_the_report_nor_in_the_output(head_file, tmp_path):
    pf.load_prior("ct").save(tmp_path / "confidential.npz")
    scan = pf.read(head_file)
    result = pf.solve(scan, prior=tmp_path / "confidential.npz", effort="fast")
    pf.write_report(tmp_path / "r.html", scan, result)
    assert "confidential" not in (tmp_path / "r.html").read_text() + result.image.processing


def test_it_names_no_patient(report):
    text = report.read_text().lower()
    assert not any(word in text for word in ("confidential", "testpatient", "id4711"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_it_works_in_a_browser_and_text_stays_text(report):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        faults, requests = [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())

        def brain():
            read = "c => [...c.getContext('2d').getImageData(200, 200, 100, 100).data]"
            return np.reshape(page.eval_on_selector("#images", read), (100, 100, 4))[..., 0]

        page.select_option("#window", "Brain")
        page.fill("#split", "100")
        before = brain()
        page.fill("#split", "0")
        assert np.median(np.abs(np.diff(brain()))) < np.median(np.abs(np.diff(before)))
        page.select_option("#window", "Bone")
        assert brain().std() < before.std() / 3
        assert page.inner_text("#command") == "priorfield denoise FILE FILE --report FILE"
        assert (
            page.eval_on_selector_all("img", "all => all.map(i => i.naturalWidth > 0)")
            == [True] * 3
        )
    assert not faults
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]


@pytest.mark.parametrize(
    ("shape", "options", "prior", "figures"),
    [
        ((5, 40, 40), {"spacing": 1, "unit": "HU"}, None, 3),
        ((5, 2, 40, 40), {"spacing": 1, "unit": "HU", "axes": "ztyx"}, None, 3),
        ((2, 40, 40, 3), {"channel_axis": -1}, "photo-rgb", 3),
        ((20, 20), {"unit": MARKUP}, "qggmrf", 1),
    ],
)
def test_any_layout_has_a_report(tmp_path, shape, options, prior, figures):
    image = pf.Image(noisy(np.zeros(shape), 20), **options)
    pf.write_report(tmp_path / "r.html", image, pf.solve(image, prior=prior))
    assert (tmp_path / "r.html").read_text().count("<img") == figures
