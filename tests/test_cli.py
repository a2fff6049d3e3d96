import subprocess
import sys

import numpy as np
import pytest
from reference import noisy, rmse

import priorfield as pf
from priorfield.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in an empty folder, and return what it printed or its error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, fails=False):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        assert bool(stop.value.code) == fails, stop.value.code
        return stop.value.code if fails else capsys.readouterr().out

    return run


def test_train_inspect_and_denoise(run, head_file, head):
    assert "6 classes of 5x5" in run(
        "train", head_file, "-o", "p.npz", "--patch=5", "--components=6"
    )
    assert "HU" in run("inspect", "p.npz")
    assert "512x512" in run("inspect", head_file)
    np.save("in.npy", noisy(head, 40))
    summary = run("denoise", "in.npy", "out.tif", "--prior", "p.npz")
    assert "(estimated), prior p.npz" in summary
    assert summary.count("\n") == 1
    assert rmse(pf.read("out.tif"), head) < 20


def test_nothing_is_overwritten_unasked(run, photo):
    np.save("in.npy", noisy(photo, 20))
    assert "--overwrite" in run("denoise", "in.npy", "in.npy", fails=True)
    assert rmse(np.load("in.npy"), noisy(photo, 20)) == 0
    run("denoise", "in.npy", "in.npy", "--overwrite")
    assert rmse(np.load("in.npy"), photo) < 10


def test_demo(run):
    words = run("demo").split()
    before, after = (float(words[words.index(word) - 2]) for word in ("before,", "after,"))
    assert after < before / 3
    assert pf.read("priorfield-demo.png").data.std() > 50


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("denoise missing.png out.png", "missing.png does not exist"),
        ("denoise broken.png out.png", "cannot read broken.png"),
        ("denoise in.npy out.jpg", "format"),
        ("denoise in.npy out.dcm", "read from DICOM"),
        ("denoise in.npy nowhere/out.npy", "no folder"),
        ("denoise in.npy out.npy --noise -3", "negative"),
        ("denoise in.npy out.npy --prior broken.png", "damaged"),
        ("train in.npy --output p.npz --patch big", "--patch"),
    ],
)
def test_errors_name_their_cause_and_write_nothing(run, tmp_path, arguments, cause):
    np.save("in.npy", np.eye(32))
    (tmp_path / "broken.png").write_text("not a picture")
    assert cause in run(*arguments.split(), fails=True)
    assert len(list(tmp_path.iterdir())) == 2


def test_an_error_is_one_line():
    command = [sys.executable, "-m", "priorfield", "inspect", "missing.dcm"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert (finished.returncode, finished.stderr) == (1, "priorfield: missing.dcm does not exist\n")
