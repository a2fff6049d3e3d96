"""What an output may replace, its one writer, and what a failed run leaves."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import namedtuple
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from dicoms import write_series
from numpy.testing import assert_array_equal
from reference import noisy

import priorfield as pf
from priorfield.cli import main
from priorfield.running.route import Route
from priorfield.support import outputs


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, photo):
    monkeypatch.chdir(tmp_path)
    for name in ("a.png", "b.png", "c.png"):
        pf.write(name, noisy(photo[:64, :64], 10).clip(0, 255))
    write_series("series", noisy(np.zeros((3, 64, 64)), 10))


@pytest.fixture
def no_solving(monkeypatch):
    monkeypatch.setattr(Route, "decide", lambda *_, **__: pytest.fail("the long work began"))


def run(command):
    with pytest.raises(SystemExit) as exit:
        main(command.split())
    return exit.value.code


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    "command",
    [
        "denoise a.png link.png",
        "denoise link.png a.png",
        "denoise series series",
        "denoise series series/1.dcm",
        "denoise a.png prior.png --prior prior.png",
        "denoise virtual.h5 raw.h5",
        "denoise linked.h5 raw.h5",
        "deblur a.png b.png --kernel b.png",
        "inpaint a.png b.png --missing b.png",
        "train a.png b.png --output b.png",
        "train series --output series/0.dcm",
        "train a.png --start prior.png --output prior.png",
        "reconstruct a.png flat.npy --flat flat.npy --angles 0:180deg --centre 31 --method fbp",
        "reconstruct a.png angles.npy --flat 300 --angles angles.npy --angle-unit deg --centre 31",
    ],
)
def test_no_input_is_ever_replaced(command):
    Path("link.png").symlink_to("a.png")
    pf.QGGMRF().save("prior.png")
    np.save("flat.npy", np.full((1, 64), 300))
    np.save("angles.npy", np.linspace(0, 180, 64))
    pf.write("raw.h5", pf.read("a.png").data)
    layout = h5py.VirtualLayout((64, 64), "f4")
    layout[:] = h5py.VirtualSource("raw.h5", "data", (64, 64))
    with h5py.File("virtual.h5", "w") as virtual, h5py.File("linked.h5", "w") as linked:
        virtual.create_virtual_dataset("data", layout)
        linked["data"] = h5py.ExternalLink("raw.h5", "data")
    before = contents()
    said = run(f"{command} --overwrite")
    assert "the input" in said or "needs a folder" in said
    assert contents() == before


def test_a_batch_spares_its_later_inputs():
    Path("out").mkdir()
    shutil.copy("b.png", "out/a.png")
    Path("later.png").symlink_to("out/a.png")
    assert "the input" in run("denoise a.png later.png out --overwrite")
    assert Path("out/a.png").read_bytes() == Path("b.png").read_bytes()


def test_python_spares_its_inputs_too():
    image, before = pf.read("a.png"), contents()
    kernel = pf.Blur(pf.read("b.png").data[:3, :3] / 1e3)
    small = pf.Image(np.eye(3) / 3, source=pf.read("b.png").source)
    prior = pf.train(["a.png", pf.read("b.png")], patch=3, components=2)
    result = pf.solve(image, kernel, noise=5, effort="fast")
    for attempt in (
        lambda: prior.save("a.png", overwrite=True),
        lambda: prior.save("b.png", overwrite=True),
        lambda: pf.write("b.png", pf.reconstruct(image, pf.Blur(small), noise=5), overwrite=True),
        lambda: pf.write("a.png", pf.reconstruct(image, pf.Subsample(2)), overwrite=True),
        lambda: pf.write_report("a.png", image, result, overwrite=True),
    ):
        with pytest.raises(ValueError, match="the input"):
            attempt()
    assert contents() == before


def test_a_folder_loses_only_what_was_written_as_that_output():
    pf.write("out", np.ones((4, 9, 9)))
    pf.write("other", np.ones((9, 9, 9)))
    shutil.copy("out/0003.tif", "out/kept.tif")
    shutil.copy("a.png", "out/holiday_1.png")
    pf.write("out", np.zeros((2, 9, 9)), overwrite=True)
    assert sorted(os.listdir("out")) == ["0000.tif", "0001.tif", "holiday_1.png", "kept.tif"]  # noqa: PTH208
    shutil.copy("other/0002.tif", "out")
    before = contents()
    with pytest.raises(FileExistsError, match=r"0002\.tif, which is no part"):
        pf.write("out", np.ones((2, 9, 9)), overwrite=True)
    assert contents() == before


def test_a_repeated_command_names_the_same_folder():
    pf.write("stack.tif", pf.read("series"))
    assert run("denoise stack.tif out/ --noise 0") == 0
    assert "exists" in run("denoise stack.tif out/ --noise 0")
    assert run("denoise stack.tif out/ --overwrite --effort fast") == 0
    assert pf.read("out").data.std() < 3


def test_an_interrupt_waits_for_the_clearing_up(monkeypatch):
    before, rmtree = sorted(Path().rglob("*")), shutil.rmtree

    def interrupted(path, **options):
        if any(Path(path).glob("*")):
            signal.raise_signal(signal.SIGTERM)
        rmtree(path, **options)

    monkeypatch.setattr(shutil, "rmtree", interrupted)
    assert run("denoise a.png out.png --noise 0") == 128 + signal.SIGTERM
    assert sorted(Path().rglob("*")) == sorted([*before, Path("out.png")])


def test_strays_beside_a_stack_are_named():
    pf.write("stack", np.ones((3, 9, 9)))
    shutil.copy("a.png", "stack/kitten.png")
    with pytest.warns(UserWarning, match=r"left out kitten\.png"):
        assert pf.read("stack").shape == (3, 9, 9)


def test_what_is_private_stays_private():
    Path("private").mkdir(0o700)
    Path("b.png").chmod(0o600)
    pf.write("private", pf.read("series"))
    pf.write("b.png", pf.read("a.png"), overwrite=True)
    assert [Path(name).stat().st_mode & 0o777 for name in ("private", "b.png")] == [0o700, 0o600]
    with outputs.whole_file("new.png", overwrite=False) as draft:
        draft.touch()
        assert draft.parents[1].stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("name", ["out.nii", "out"])
def test_an_output_is_written_through_a_link(name):
    Path("disk").mkdir()
    Path(name).symlink_to(f"disk/{name}")
    for overwrite in (False, True):
        pf.write(name, pf.read("series"), overwrite)
    assert Path(name).is_symlink()
    assert_array_equal(pf.read(f"disk/{name}"), pf.read("series"))


@pytest.mark.parametrize("name", ["out", "out.zarr"])
def test_a_folder_under_a_read_only_parent_is_filled_from_inside(monkeypatch, name):
    pytest.importorskip("zarr")
    pf.write("in.h5", pf.read("series"))
    Path("parent", name).mkdir(parents=True)
    parent, access = Path("parent").resolve(), os.access
    monkeypatch.setattr(os, "access", lambda path, mode: path != parent and access(path, mode))
    changed = parent.stat().st_mtime_ns
    source = "in.h5 --memory 1GB" if name.endswith("zarr") else "series"
    for _ in range(2):
        assert run(f"denoise {source} parent/{name} --overwrite --effort fast") == 0
    assert parent.stat().st_mtime_ns == changed
    assert pf.read(f"parent/{name}").shape == (3, 64, 64)
    assert "read-only" in run("denoise in.h5 parent/new.tif")


def test_a_second_writer_is_refused():
    said = []
    with outputs.claim("out.tif", overwrite=True):
        second = threading.Thread(
            target=lambda: said.append(run("denoise a.png out.tif --overwrite"))
        )
        second.start()
        second.join()
    assert said == ["priorfield: another priorfield run is writing out.tif"]


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_file_that_appears_during_the_run_is_left_alone(overwrite):
    with pytest.raises(FileExistsError), outputs.whole_file("out.tif", overwrite) as draft:
        draft.write_text("ours")
        Path("out.tif").write_text("theirs")
    assert Path("out.tif").read_text() == "theirs"


STOPPING = """
import os, pathlib, pydicom, priorfield as pf
owner, name = {place}
original, calls = getattr(owner, name), []
def stopping(*arguments, **options):
    original(*arguments, **options)
    calls.append(1)
    if len(calls) == {after}:
        os.kill(os.getpid(), {number})
setattr(owner, name, stopping)
scan = pf.read("series")
scan.data += 1000
pf.write("out", scan, overwrite=True)
"""


def test_a_terminated_run_leaves_nothing():
    before = contents()
    code = STOPPING.format(place="pydicom, 'dcmwrite'", after=2, number=int(signal.SIGTERM))
    assert python(code).returncode == 128 + signal.SIGTERM
    assert contents() == before


@pytest.mark.parametrize(
    ("place", "mean"),
    [("pydicom, 'dcmwrite'", 0), ("pathlib.Path, 'rename'", 0), ("pathlib.Path, 'replace'", 1000)],
)
def test_the_next_run_clears_what_a_killed_one_left_and_no_series_is_mixed(place, mean):
    pf.write("out", pf.read("series"))
    before = contents().keys()
    assert python(STOPPING.format(place=place, after=2, number=9)).returncode == -9
    assert contents().keys() != before
    if "Path" in place:
        with pytest.raises(ValueError, match="unfinished"):
            pf.read("out")
    with pytest.raises(FileExistsError, match="exists"):
        pf.write("out", pf.read("series"))
    assert contents().keys() == before
    assert pf.read("out").data.mean((1, 2)).round(-2).tolist() == [mean] * 3


def test_repeating_an_interrupted_batch_finishes_it(monkeypatch, capsys):
    clear = outputs._clear

    def interrupt_as_the_second_appears(work):
        clear(work)
        if Path("out/b.png").exists():
            monkeypatch.setattr(outputs, "_clear", clear)
            raise KeyboardInterrupt

    monkeypatch.setattr(outputs, "_clear", interrupt_as_the_second_appears)
    assert run("denoise a.png b.png c.png out") == 130
    assert run("denoise a.png b.png c.png out") == 0
    assert capsys.readouterr().out.count("done before") == 2
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.png", "b.png", "c.png"]


def test_a_batch_with_other_options_takes_nothing_for_done(monkeypatch):
    solve = Route.decide
    with monkeypatch.context() as patch:
        stop = lambda: signal.raise_signal(signal.SIGINT)  # noqa: E731
        patch.setattr(
            Route,
            "decide",
            lambda *y, **more: stop() if Path("out/a.png").exists() else solve(*y, **more),
        )
        assert run("denoise a.png b.png out") == 130
    assert "out/a.png exists" in run("denoise a.png b.png out --strength 2")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("denoise series out.png", "one picture"),
        ("denoise series/0.dcm out.png", "whole numbers from 0"),
        ("denoise series out.dcm", "needs a folder"),
        ("denoise a.png out", "takes a stack"),
        ("denoise a.png out.png --dtype float32", "only whole numbers"),
        ("denoise series out --dtype float32", "only whole numbers"),
        ("denoise a.png out.tif --report nowhere/r.html", "no folder"),
        ("denoise a.png out.tif --report old.html", "exists"),
        ("denoise a.png pipe.tif --overwrite", "is a device"),
    ],
)
def test_what_cannot_be_written_is_refused_before_the_work(no_solving, command, cause):
    Path("old.html").touch()
    os.mkfifo("pipe.tif")
    before = contents()
    assert cause in run(command)
    assert contents() == before


def test_a_disk_that_is_too_small_is_refused_before_the_work(no_solving, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(9000))
    assert os.strerror(errno.ENOSPC) in run("denoise series out.nii")


def test_every_writer_names_a_full_disk():
    names = "out out.h5 out.nii out.nii.gz out.npy out.png out.tif out.zarr prior.npz"
    code = f"""if 1:
        import resource, numpy as np, priorfield as pf
        noise, prior = 200 * np.random.default_rng(0).random((1, 200, 200)), pf.load_prior("ct")
        scan = pf.read("series")
        resource.setrlimit({resource.RLIMIT_FSIZE}, (4000, 4000))
        for name in {names.split()}:
            try:
                picture = scan if name == "out" else noise
                prior.save(name) if "prior" in name else pf.write(name, picture)
            except OSError as error:
                print(error)
    """
    pytest.importorskip("zarr")
    before, done = contents(), python(code, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    cause = f"[Errno {errno.EFBIG}] {os.strerror(errno.EFBIG)}"
    assert (done.stdout.splitlines(), done.stderr) == (
        [f"{cause}: '{name}'" for name in names.split()],
        "",
    )
    assert contents() == before


@pytest.mark.skipif(sys.platform != "linux", reason="it watches /proc")
@pytest.mark.parametrize("library", ["_multiarray_umath", "llvmlite"])
def test_ctrl_c_during_the_imports_gives_one_line(library):
    command = [sys.executable, "-m", "priorfield", "denoise", "series", "out"]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=restore
    ) as process:
        while (
            process.poll() is None and library not in Path(f"/proc/{process.pid}/maps").read_text()
        ):
            time.sleep(0.001)
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == ("priorfield: interrupted\n", 130)


def test_fractions_of_a_count_are_kept_on_request():
    assert run("denoise a.png out.tif --dtype float32") == 0
    assert_array_equal(tifffile.imread("out.tif"), pf.denoise(pf.read("a.png")), strict=True)
