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
    assert "from -300 to 500" in run("inspect", "ct")
    assert "512x512" in run("inspect", head_file)
    np.save("in.npy", noisy(head, 40))
    summary = run("denoise", "in.npy", "out.tif", "--prior", "p.npz")
    assert "correlated" not in summary
    assert "; prior p.npz" in summary
    assert summary.count("\n") == 1
    assert rmse(pf.read("out.tif"), head) < 20


def test_nothing_is_overwritten_unasked_and_the_input_never(run, photo):
    np.save("in.npy", noisy(photo, 20))
    np.save("out.npy", 0 * photo)
    assert "--overwrite" in run("denoise", "in.npy", "out.npy", fails=True)
    assert not np.load("out.npy").any()
    run("denoise", "in.npy", "out.npy", "--overwrite")
    assert rmse(np.load("out.npy"), photo) < 10
    assert "the input" in run("denoise", "in.npy", "./in.npy", "--overwrite", fails=True)


def test_many_inputs_carry_on_past_a_bad_one(run, photo, tmp_path):
    pf.write("a.tif", noisy(photo, 20))
    (tmp_path / "b.png").write_text("not a picture")
    pf.write("c.npy", noisy(photo, 20))
    message = run("denoise", "a.tif", "b.png", "c.npy", "out", fails=True)
    assert "1 of 3 inputs failed:\n  b.png: cannot read" in message
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.tif", "c.npy"]


def test_a_level_on_the_command_line_still_has_its_spectrum_estimated(run, head_file):
    summary = run(
        "denoise",
        head_file,
        "out.dcm",
        "--noise=5",
        "--keep=0.2",
        "--tissue",
        "-200:200=2",
        "--tissue",
        "Bone=0.5",
    )
    assert "noise 5 HU" in summary
    assert "correlated" in summary
    assert "correlated" in run("inspect", head_file)


def test_deblur(run, photo):
    np.savetxt("kernel.txt", np.eye(5))
    blur = pf.Blur(np.eye(5) / 5)
    pf.write("in.png", noisy(blur.forward(photo), 1))
    run("deblur", "in.png", "out.png", "--kernel", "kernel.txt")
    assert (
        rmse(pf.read("out.png"), blur.framed(photo))
        < rmse(pf.read("in.png"), blur.framed(photo)) / 3
    )


def test_inpaint_takes_either_kind_of_mask(run, photo):
    scratch = np.zeros(photo.shape, bool)
    scratch[40:43] = True
    pf.write("in.png", np.where(scratch, 255, photo))
    pf.write("missing.png", 255 * scratch)
    np.save("known.npy", ~scratch)
    run("inpaint", "in.png", "one.png", "--missing", "missing.png")
    run("inpaint", "in.png", "other.png", "--known", "known.npy")
    assert rmse(pf.read("one.png"), pf.read("other.png")) == 0
    assert rmse(pf.read("one.png").data[~scratch], photo[~scratch]) == 0
    assert rmse(pf.read("one.png").data[scratch], photo[scratch]) < 15


def test_an_unfinished_solve_says_so(run, photo):
    np.save("in.npy", noisy(photo, 20))
    assert "not converged" in run(
        "denoise", "in.npy", "out.npy", "--prior=qggmrf", "--iterations=1"
    )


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
        ("inpaint in.npy out.npy", "--missing or --known"),
        ("deblur in.npy out.npy --kernel broken.png", "cannot read broken.png"),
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
