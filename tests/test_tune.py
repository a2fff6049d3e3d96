import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import noisy, rmse
from skimage import data as pictures

import priorfield as pf
from priorfield.cli import main
from priorfield.support.progress import listening

torch = pytest.importorskip("torch")
QUICK = {"passes": 3, "noise": 20, "threads": 1}


@pytest.fixture(scope="module")
def bricks():
    return [pictures.brick()[n : n + 64, :128].astype(np.float32) for n in range(0, 384, 64)]


@pytest.fixture(scope="module")
def start(bricks):
    return pf.train(bricks, patch=4, components=8)


@pytest.fixture(scope="module")
def tuned(start, bricks):
    return pf.tune(start, bricks, steps=60, **QUICK)


@pytest.fixture(scope="module")
def scaled(start, bricks):
    """With passes at three scales."""
    return pf.tune(start, bricks, steps=60, **QUICK | {"passes": 7, "augment": True})


def error(prior):
    unseen = pictures.brick()[:128, 256:384]
    return rmse(pf.denoise(noisy(unseen, 20), prior=prior, noise=20), unseen)


def test_tuning_lowers_the_error_and_leaves_the_density(start, tuned, bricks):
    assert error(tuned) < 0.99 * error(start)
    assert tuned.tuned_error < 1
    assert start.schedule.tuning is None
    assert tuned.energy(bricks[0]) == start.energy(bricks[0])


def test_a_tuned_prior_is_saved_whole_and_runs_without_pytorch(tuned, tmp_path):
    tuned.save(tmp_path / "tuned.npz")
    assert error(pf.load_prior(tmp_path / "tuned.npz")) == error(tuned)
    code = (
        "import sys; sys.modules['torch'] = None; import numpy as np, priorfield as pf;"
        "y = 100 + np.eye(32); print(pf.denoise(y, prior=sys.argv[1], noise=9).shape);"
        "pf.tune(sys.argv[1], y)"
    )
    run = subprocess.run([sys.executable, "-c", code, tmp_path / "tuned.npz"], capture_output=True)
    assert b"(32, 32)" in run.stdout
    assert b"pip install 'priorfield[torch]'" in run.stderr


def test_a_rescaled_tuned_prior_is_the_same_prior(tuned, bricks):
    y = noisy(bricks[0], 20)
    moved = pf.denoise(7 - y / 50, prior=tuned.rescaled(-1 / 50, 7), noise=0.4)
    assert_allclose(50 * (7 - moved), pf.denoise(y, prior=tuned, noise=20), atol=0.02)


def test_an_interrupted_run_resumes_to_the_same_prior(start, tuned, bricks, tmp_path):
    checkpoint, seen = tmp_path / "checkpoint", []

    def interrupt(label, done, total):
        if label == "Tuning" and done > total / 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), listening(interrupt):
        pf.tune(start, bricks, steps=60, checkpoint=checkpoint, **QUICK)
    with pytest.raises(ValueError, match="checkpoint for other images"):
        pf.tune(start, bricks[::-1], steps=60, checkpoint=checkpoint, **QUICK)
    with listening(lambda label, done, total: seen.append(done) if label == "Tuning" else None):
        resumed = pf.tune(start, bricks, steps=60, checkpoint=checkpoint, **QUICK)
    assert len(seen) < 55
    assert_array_equal(resumed.schedule.tuning.roots, tuned.schedule.tuning.roots)
    assert not checkpoint.exists()


def test_a_worse_result_is_not_returned(bricks):
    good = pf.train(bricks, patch=6, components=8)
    with pytest.warns(UserWarning, match="unchanged"):
        returned = pf.tune(good, bricks, steps=1, passes=1, noise=20)
    assert returned.schedule.tuning is None


def test_pairs_teach_their_own_noise(start, bricks):
    pairs = [(noisy(image, 20, seed), image) for seed, image in enumerate(bricks)]
    assert error(pf.tune(start, pairs, steps=60, passes=3, threads=1)) < 0.995 * error(start)


@pytest.mark.parametrize(
    ("patch", "shape", "axis"), [((3, 3, 3), (9, 40, 40), None), (3, (60, 40, 2), -1)]
)
def test_volumes_and_channels_can_be_tuned(rng, patch, shape, axis):
    image = 100 + np.cumsum(rng.normal(size=shape), axis=1)
    start = pf.train(image, patch=patch, components=2, channel_axis=axis)
    start.schedule = pf.Schedule((pf.Pass(width=0.2),), stride=2)
    tuned = pf.tune(start, image, steps=3, passes=5, noise=2, channel_axis=axis)
    restored = pf.denoise(noisy(image, 2), prior=tuned, noise=2, channel_axis=axis)
    assert rmse(restored, image) < 1.3


@pytest.mark.parametrize("seed", range(4))
def test_the_fast_gradients_are_those_of_plain_pytorch(scaled, bricks, seed, monkeypatch):
    from priorfield.estimator.tensors import engine
    from priorfield.estimator.tensors.host import HostEngine
    from priorfield.learning.examples import Batches, Example
    from priorfield.learning.unrolled import Unrolled

    def gradients(one):
        model = Unrolled(tuned, 20, one)
        return torch.autograd.grad(model(batch), list(model.parameters()))

    class PlainLogits:
        def apply(u, heard, table, levels, level_coefficients, rank):
            rows, columns = torch.triu_indices(rank, rank)
            features = torch.cat([u[rows] * u[columns], u[rank:] ** 2, u, u[:1] * 0 + 1, heard])
            return table @ features + level_coefficients[:, None] * (u[0] - levels[:, None]) ** 2

    class PlainSoftmax:
        def apply(logits, cutoff):
            weights = ((logits - logits.amax(0)).exp() - cutoff).relu()
            return weights / weights.sum(0), None

    tuned, rng = scaled.rescaled(1), np.random.default_rng(seed)
    tuned.schedule = replace(tuned.schedule, rank=7)
    example = Example(bricks[0][None], np.ones((1, 64, 128), bool))
    batch = Batches([example], tuned.patch, (20, 20), False, None).draw(rng, (24, 24), 2)
    fast = gradients(HostEngine())
    monkeypatch.setattr(engine, "Logits", PlainLogits)
    monkeypatch.setattr(engine, "SparseSoftmax", PlainSoftmax)
    plain = engine.TorchEngine(torch.device("cpu"))
    plain.invert = lambda matrices: (matrices.inverse(), matrices.logdet())
    for actual, expected in zip(fast, gradients(plain), strict=True):
        assert (actual - expected).norm() < 2e-3 * expected.norm()


def test_the_command_tunes_on_folders_of_twins(bricks, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pf.write("full/", np.array(bricks))
    pf.write("low/", noisy(np.array(bricks), 20))
    rough = pf.train(bricks, patch=4, components=4)
    rough.schedule = pf.Schedule((pf.Pass(width=0.2),), stride=2)
    rough.save("rough.npz")
    command = "train full --low-dose low --start rough.npz --tune --minutes 0.01 -o p.npz"
    with pytest.raises(SystemExit) as exit:
        main(command.split())
    assert exit.value.code == 0
    assert "less error on validation" in capsys.readouterr().out
    assert pf.load_prior("p.npz").schedule.tuning is not None


@pytest.mark.parametrize(
    ("prior", "images", "options", "cause"),
    [
        ("photo", [(np.eye(64), np.eye(65))], {}, "pair 0: .* 64x64, but .* 65x65"),
        ("photo", [], {}, "no images"),
        ("photo", np.eye(12), {}, "too small"),
        ("qggmrf", np.eye(64), {}, "only a GM-MRF"),
        ("photo", np.eye(64), {"seconds": 0}, "seconds"),
        ("photo", np.eye(64), {"noise": (9, 1)}, "least, most"),
        ("ct", pf.Image(np.eye(64), unit="1/mm"), {}, "unit"),
        ("photo-rgb", np.eye(64), {}, "channels"),
    ],
)
def test_bad_input_is_refused_by_name(prior, images, options, cause):
    with pytest.raises(ValueError, match=cause):
        pf.tune(prior, images, **options)


def test_pairs_that_cannot_be_meant_are_refused(head):
    low = noisy(head, 30)
    mistakes = {
        "same scene": [(low, head[::-1])],
        "no noise": [(head, low)],
        "one pair": (low, head),
    }
    for cause, images in mistakes.items():
        with pytest.raises(ValueError, match=cause):
            pf.tune("ct", images, steps=1)


def test_passes_at_several_scales_are_tuned_and_saved(start, scaled, tmp_path):
    assert [one.scale for one in scaled.schedule.passes] == [1, 1, 2, 4, 2, 1, 1]
    assert np.abs(scaled.schedule.tuning.window_weights).max() > 0.01
    scaled.save(tmp_path / "scaled.npz")
    assert error(pf.load_prior(tmp_path / "scaled.npz")) == error(scaled) < 0.98 * error(start)


@pytest.mark.parametrize("shape", [(4, 4), (5, 31), (2, 13, 9)])
def test_an_image_too_small_for_the_coarse_passes_is_still_denoised(scaled, shape):
    y = noisy(np.full(shape, 100.0), 20)
    assert rmse(pf.denoise(y, prior=scaled, noise=20, effort="best"), 100) < 0.7 * rmse(y, 100)


def test_both_engines_agree_at_several_scales(scaled, bricks):
    y, noise = noisy(bricks[0][:61, :83], 20), pf.Noise(20, np.linspace(0.5, 2, 83))
    ours, theirs = (pf.denoise(y, prior=scaled, noise=noise, device=one) for one in (None, "cpu"))
    assert rmse(ours, theirs) < 0.02
