"""Zarr and HDF5, block by block, here and on a cluster."""

import os
import shutil
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import noisy, rmse

import priorfield as pf
from priorfield.cli import main
from priorfield.running.drafts import Draft

zarr = pytest.importorskip("zarr")
distributed = pytest.importorskip("distributed")


def run(command):
    with pytest.raises(SystemExit) as exit:
        main(command.split())
    return exit.value.code


@pytest.fixture(autouse=True)
def small_blocks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("priorfield.images.blocks._HANDY", 64**2)


@pytest.fixture
def stack(head):
    """Its slices are unlike, so each is a block."""
    volume = noisy(np.stack([np.rot90(head[10 * n :][:64, :64], n) for n in range(8)]), 30)
    for name in ("in.zarr", "in.h5"):
        pf.write(name, pf.Image(volume, (5, 0.5, 0.5), "HU"))
    return volume


@pytest.fixture
def after_block(monkeypatch):
    """Calls a function with the number of blocks that this run has stored."""

    def install(action):
        stored = []

        def add(self, block, core, add=Draft.add):
            add(self, block, core)
            stored.append(block)
            action(len(stored))

        monkeypatch.setattr(Draft, "add", add)
        return stored

    return install


def interrupt_at_three(stored):
    if stored == 3:
        raise KeyboardInterrupt


@pytest.mark.parametrize("output", ["out.zarr", "out.ome.zarr", "out.h5"])
@pytest.mark.parametrize("source", ["in.zarr", "in.h5"])
def test_a_store_is_denoised_as_it_would_be_in_memory(stack, source, output):
    assert run(f"denoise {source} {output} --memory 1GB") == 0
    image = pf.read(output)
    assert (image.spacing, image.unit) == ((5, 0.5, 0.5), "HU")
    assert_allclose(image.data, pf.denoise(pf.read(source)).data, atol=0.1)


def test_the_planes_of_a_store_are_linked(head):
    pf.write("in.zarr", y := noisy(np.stack([head[n : n + 64, :64] for n in range(8)]), 30))
    assert run("denoise in.zarr out.zarr --memory 1GB") == 0
    assert pf.plan(y).links
    assert_allclose(pf.read("out.zarr").data, pf.denoise(y), atol=0.1)


@pytest.mark.parametrize("output", ["out.zarr", "out.h5"])
def test_an_interrupted_job_is_refused_by_read_and_resumes(stack, after_block, output):
    stored = after_block(interrupt_at_three)
    assert run(f"denoise in.zarr {output} --memory 1GB") == 130
    with pytest.raises(ValueError, match="unfinished"):
        pf.read(output)
    assert "other input or options" in run(f"denoise in.zarr {output} --memory 1GB --strength 2")
    assert run(f"denoise in.zarr {output} --memory 2GB") == 0
    assert len(stored) == len(stack)
    assert_allclose(pf.read(output).data, pf.denoise(pf.read("in.zarr")).data, atol=0.1)


def test_an_old_output_stays_until_its_replacement_is_whole(stack, after_block):
    pf.write("out.zarr", np.eye(9))
    assert "exists" in run("denoise in.zarr out.zarr --memory 1GB")
    after_block(interrupt_at_three)
    assert run("denoise in.zarr out.zarr --memory 1GB --overwrite") == 130
    assert_array_equal(pf.read("out.zarr").data, np.eye(9))
    assert run("denoise in.zarr out.zarr --memory 1GB --overwrite") == 0
    assert pf.read("out.zarr").shape == stack.shape
    assert {path.name for path in Path().iterdir()} == {"in.h5", "in.zarr", "out.zarr"}


def test_a_killed_worker_loses_nothing(stack, after_block):
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster:
        victim = cluster.workers[0].pid
        after_block(lambda stored: stored == 2 and os.kill(victim, signal.SIGKILL))
        assert run(f"denoise in.zarr out.zarr --scheduler {cluster.scheduler_address}") == 0
    assert_allclose(pf.read("out.zarr").data, pf.denoise(pf.read("in.zarr")).data, atol=0.1)


@pytest.mark.parametrize("lost", ["scheduler", "worker"])
def test_a_lost_cluster_is_named_and_the_job_resumes(stack, after_block, monkeypatch, lost):
    monkeypatch.setattr("priorfield.running.cluster._PATIENCE", 0.5)
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", **options
    ) as cluster:
        lose = cluster.close if lost == "scheduler" else lambda: cluster.scale(0)
        after_block(lambda stored: stored == 1 and lose())
        said = run(f"denoise in.zarr out.zarr --scheduler {cluster.scheduler_address}")
    assert ("was lost" if lost == "scheduler" else "no workers") in said
    assert "\n" not in said
    assert run("denoise in.zarr out.zarr --memory 1GB") == 0


def test_an_h5py_dataset_is_denoised_under_a_distributed_client(stack):
    import dask.array as da

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(n_workers=1, **options), h5py.File("in.h5") as file:
        pf.denoise(da.from_array(file["data"])).to_zarr("clean.zarr")
    assert_allclose(zarr.open("clean.zarr")[:], pf.denoise(stack), atol=0.1)


def test_no_program_opens_an_unfinished_hdf5_file(stack, after_block):
    after_block(interrupt_at_three)
    assert run("denoise in.zarr out.h5 --memory 1GB") == 130
    assert not Path("out.h5").exists()
    with pytest.raises(OSError, match="signature"):
        h5py.File("unfinished-out.h5")
    assert "other input or options" in run("denoise in.zarr out.h5")
    assert run("denoise in.zarr out.h5 --overwrite") == 0
    assert not Path("unfinished-out.h5").exists()


@pytest.mark.parametrize("option", ["--keep 0.1", "--dtype float32", "--axes tyx", "--noise 30"])
def test_a_job_with_any_other_option_is_not_resumed(stack, after_block, option):
    after_block(interrupt_at_three)
    assert run("denoise in.h5 out.zarr --memory 1GB") == 130
    assert "other input or options" in run(f"denoise in.h5 out.zarr --memory 1GB {option}")


def test_a_job_is_not_resumed_after_a_file_behind_its_input_changed(stack, after_block):
    layout = h5py.VirtualLayout(stack.shape, "f4")
    layout[:] = h5py.VirtualSource("in.h5", "data", stack.shape)
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
    after_block(interrupt_at_three)
    assert run("denoise virtual.h5 out.zarr --memory 1GB") == 130
    before = Path("in.h5").stat()
    with h5py.File("in.h5", "r+") as file:
        file["data"][0] += 1
    os.utime("in.h5", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "other input or options" in run("denoise virtual.h5 out.zarr --memory 1GB")


@pytest.mark.parametrize("output", ["out.zarr", "out.h5"])
def test_a_store_that_appears_during_the_run_is_left_alone(stack, after_block, output):
    pf.write(f"other-{output}", np.eye(9))

    def intrude(stored):
        if stored == 2:
            shutil.rmtree(output, ignore_errors=True)
            Path(f"other-{output}").rename(output)

    after_block(intrude)
    assert "during the run" in run(f"denoise in.zarr {output} --memory 1GB")
    assert_array_equal(pf.read(output), np.eye(9))


@pytest.mark.parametrize("options", ["", "--memory 1GB"])
def test_a_store_is_replaced_through_a_link_and_keeps_its_privacy_and_notes(stack, options):
    Path("disk").mkdir()
    pf.write("disk/old.zarr", np.ones((20, 9, 9)))
    Path("disk/old.zarr/notes.txt").touch()
    Path("disk/old.zarr").chmod(0o700)
    Path("out.zarr").symlink_to("disk/old.zarr")
    assert run(f"denoise in.h5 out.zarr --overwrite {options}") == 0
    assert Path("out.zarr").is_symlink() and os.listdir("disk") == ["old.zarr"]  # noqa: PTH208
    assert pf.read("disk/old.zarr").shape == stack.shape
    assert Path("out.zarr").stat().st_mode & 0o777 == 0o700
    assert sorted(path.name for path in Path("out.zarr").iterdir()) == [
        "c",
        "notes.txt",
        "zarr.json",
    ]


def test_an_unreachable_scheduler_is_named(stack, monkeypatch):
    import socket

    monkeypatch.setattr("priorfield.running.cluster._PATIENCE", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert "no Dask scheduler answers" in run(f"denoise in.zarr out.zarr --scheduler {address}")
    assert not Path("out.zarr").exists()


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_of_another_writer_keeps_its_axes_and_stays_valid(stack, version):
    ngff = pytest.importorskip("ngff_zarr")
    scale, units = {"z": 2.0, "y": 0.5, "x": 0.5}, dict.fromkeys("zyx", "micrometer")
    image = ngff.to_ngff_image(stack.reshape(2, 4, 64, 64), list("czyx"), scale, axes_units=units)
    ngff.to_ngff_zarr("cells.zarr", ngff.to_multiscales(image, [2]), version=version)
    read = pf.read("cells.zarr")
    assert (read.spacing, read.channel_axis) == ((0.002, 0.0005, 0.0005), 0)
    assert run("denoise cells.zarr out.zarr --memory 1GB") == 0
    (written,) = ngff.from_ngff_zarr("out.zarr", validate=True).images
    assert (list(written.dims), written.scale["z"]) == (list("czyx"), 2.0)
    assert_allclose(written.data, pf.denoise(read).data, atol=0.1)


def test_new_ome_zarr_has_its_channels_first(rng):
    ngff = pytest.importorskip("ngff_zarr")
    colours = rng.random((20, 30, 3), np.float32)
    pf.write("new.ome.zarr", pf.Image(colours, (0.1, 0.2), channel_axis=-1))
    (written,) = ngff.from_ngff_zarr("new.ome.zarr", validate=True).images
    assert (written.scale["x"], written.axes_units["x"]) == (0.2, "millimeter")
    assert_array_equal(written.data, np.moveaxis(colours, -1, 0))


def test_a_raw_scan_is_reconstructed_into_a_store(head):
    angles = np.arange(60) * np.pi / 60
    truth = np.stack([np.pad(head[n : n + 40, 20:60] + 1024, 12) for n in range(0, 40, 10)]) / 5e4
    transmitted = np.exp(-pf.ParallelBeam(angles, 64).forward(truth))
    with h5py.File("scan.h5", "w") as file:
        file["exchange/data"] = np.random.default_rng(0).poisson(1e4 * transmitted)
        file["exchange/data_white"] = np.full((2, 4, 64), 1e4)
        file["exchange/theta"] = np.rad2deg(angles)
    assert run("reconstruct scan.h5 cut.zarr --memory 1GB --slices 1:") == 0
    assert run("reconstruct scan.h5 whole.npy --slices 1: --report scan.html --noise 0.01") == 0
    errors = [rmse(pf.read(name).data, truth[1:]) for name in ("cut.zarr", "whole.npy")]
    assert errors[0] == pytest.approx(errors[1], rel=0.1)
    assert errors[0] < 0.2 * truth.std()
    assert Path("scan.html").stat().st_size > 10_000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("in.zarr out.tif --memory 1GB", "Zarr or HDF5"),
        ("in.zarr out.zarr --memory lots", "such as 800MB"),
        ("in.zarr out.zarr --memory 10MB", "at least"),
        ("in.zarr in.zarr --memory 1GB --overwrite", "holds the input"),
        ("in.zarr notes.zarr --overwrite", "not a Zarr store"),
    ],
)
def test_bad_commands_are_refused(stack, arguments, cause):
    Path("notes.zarr").mkdir()
    Path("notes.zarr/mine.txt").touch()
    assert cause in run(f"denoise {arguments}")


@pytest.mark.parametrize("name", ["project.h5", "project.zarr"])
def test_overwrite_spares_a_file_that_holds_other_data(stack, name):
    opener = h5py.File if name.endswith("h5") else zarr.open_group
    root = opener(name, mode="w")
    root["raw"], root["notes"] = stack, np.arange(3)
    del root
    assert "more than one dataset" in run(f"denoise in.h5 {name} --overwrite")
    assert_array_equal(pf.read(name).data, stack.astype(np.float32))


def test_nothing_is_written_inside_the_input(stack):
    assert "inside the input" in run("denoise in.zarr in.zarr/clean.zarr")


@pytest.mark.parametrize("options", ["", "--memory 1GB"])
def test_negative_hu_are_not_erased(stack, options):
    assert "below 0 HU" in run(f"denoise in.h5 out.h5 --non-negative {options}")
