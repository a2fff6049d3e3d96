"""Raw scans with the defects of real instruments, at random sizes and strengths."""

from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import ndimage

import priorfield as pf
from benchmarks.harness import Setup, rmse, table
from benchmarks.scanner import WATER, attenuation, circle
from priorfield.images.fill import fill_lines

SIDE, PITCH, PHOTONS = 256, 1.4, 5e4
FAN = 600.0, 1200.0


@dataclass(frozen=True)
class Rig:
    """All that the command is told, and what it is not."""

    views: int = 180
    degrees: float = 180
    first: float = 0
    detectors: int = SIDE
    centre: float = (SIDE - 1) / 2
    tilt: float = 0
    """Detectors a row."""
    rows: int = 1
    is_fan: bool = False

    @property
    def angles(self):
        return np.deg2rad((self.first + self.degrees * np.arange(self.views) / self.views) % 360)

    def beam(self, centre: float, finer: int = 1):
        detectors, middle = finer * self.detectors, finer * (centre + 0.5) - 0.5
        geometry = {"centre": middle, "shape": finer * SIDE, "pixel": PITCH / finer}
        if not self.is_fan:
            return pf.ParallelBeam(self.angles, detectors, PITCH / finer, **geometry)
        distances = {"source_to_axis": FAN[0], "source_to_detector": FAN[1]}
        return pf.FanBeam(self.angles, detectors, 2 * PITCH / finer, **distances, **geometry)

    def integrals(self, fine):
        """Of an object with twice the result's resolution."""
        centres = self.centre + self.tilt * (np.arange(self.rows) - (self.rows - 1) / 2)
        rows = np.stack([self.beam(centre, 2).forward(fine) for centre in centres], axis=1)
        return rows.reshape(self.views, self.rows, -1, 2).mean(axis=3)

    def reconstructed(self, counts, **options):
        """The middle of the last slice, by way of files and with no defect named."""
        with TemporaryDirectory() as folder:
            paths = [Path(folder, f"{name}.npy") for name in ("in", "angles", "out")]
            np.save(paths[0], np.float32(counts))
            np.save(paths[1], self.angles)
            told = pf.Scanning(
                angles=str(paths[1]),
                angle_unit="rad",
                flat=str(PHOTONS),
                spacing=PITCH * (1 + self.is_fan),
                fan=FAN if self.is_fan else None,
                slices=str(self.rows - 1),
            )
            pf.solve_file(paths[0], paths[2], told, **options)
            image = np.load(paths[2])
        shift = (len(image) - SIDE) / 2
        return ndimage.shift(image, -shift, order=3 * bool(shift % 1))[:SIDE, :SIDE]


def zingers(rng, light):
    hits = rng.random(light.shape) < 10 ** rng.uniform(-4, -2.3)
    hits = ndimage.maximum_filter1d(hits, rng.integers(1, 4))
    return light + hits * 10 ** rng.uniform(-1.5, 0.5, light.shape)


def dim_views(rng, light):
    views = ndimage.maximum_filter1d(
        np.isin(np.arange(len(light)), rng.choice(len(light), rng.integers(1, 6))),
        rng.choice([1, 1, 2, 3]),
    )
    return light * np.where(views, rng.uniform(0.3, 0.95, len(light)), 1)[:, None, None]


def dropped_views(rng, light):
    light = light.copy()
    for view in rng.choice(len(light), rng.integers(1, 5)):
        light[view] = [1e-5, 1, light[rng.integers(len(light))]][rng.integers(3)]
    return light


def drift(rng, light):
    times = np.linspace(0, 1, len(light))
    course = [times, np.sin(rng.uniform(2, 12) * times), times * rng.uniform(1, 4) % 1]
    return light * (1 - rng.uniform(0.03, 0.25) * course[rng.integers(3)])[:, None, None]


def offset(rng, light):
    return light * rng.uniform(0.7, 1.3)


def _stripe(rng, shape, widths, strengths):
    """The logs of some detectors' gains, with sharp or soft edges."""
    places = np.abs(np.arange(shape[-1]) - rng.integers(8, shape[-1] - 8) - 0.25)
    half = rng.integers(*widths) / 2
    is_soft = half > 2 and rng.random() < 0.4
    profile = np.exp(-((places / half) ** 2)) if is_soft else places < half
    return rng.choice([-1, 1]) * rng.uniform(*strengths) * profile


def thin_rings(rng, light):
    logs = rng.normal(0, rng.uniform(0, 0.01), light.shape[1:])
    logs += sum(_stripe(rng, light.shape, (1, 4), (0.02, 0.15)) for _ in range(rng.integers(1, 9)))
    return light * np.exp(logs) * (rng.random(light.shape[1:]) > rng.choice([0, 0.008]))


def wide_rings(rng, light):
    stripes = [_stripe(rng, light.shape, (5, 21), (0.02, 0.1)) for _ in range(rng.integers(1, 4))]
    return light * np.exp(sum(stripes))


def partial_rings(rng, light):
    times = np.linspace(0, 1, len(light))[:, None, None]
    for _ in range(rng.integers(1, 5)):
        during = np.abs(times - rng.random()) < rng.uniform(0.1, 0.35)
        light = light * np.exp(during * _stripe(rng, light.shape, (1, 7), (0.03, 0.15)))
    return light


def combined(rng, light):
    for defect in rng.choice(DEFECTS[:-1], 3, replace=False):
        light = defect(rng, light)
    return light


DEFECTS = [zingers, dim_views, dropped_views, drift, offset]
DEFECTS += [thin_rings, wide_rings, partial_rings, combined]


def geometries(rng):
    """Each with the rig of the sound scan."""
    half, full = Rig(), Rig(360, 360)
    fan, middle = replace(full, is_fan=True, detectors=288, centre=143.5), half.centre
    wide, overlap = replace(half, detectors=400, centre=199.5), int(rng.integers(10, 50))
    roomy = replace(half, detectors=264, centre=131.5)  # so that no row is cut off
    return {
        "axis": (replace(wide, centre=199.5 + rng.uniform(-70, 70)), wide),
        "wrapped angles": (replace(half, first=rng.uniform(200, 350), centre=middle + 0.8), half),
        "tilt": (replace(roomy, rows=24, tilt=rng.uniform(-0.1, 0.1)), roomy),
        "axis of a fan": (replace(fan, centre=143.5 + rng.uniform(-10, 10)), fan),
        "half acquisition": (
            replace(full, detectors=128 + overlap, centre=overlap - rng.random()),
            half,
        ),
    }


def after_algotom(rig, counts):
    """FBP at its best window, given the true axis."""
    from algotom.prep import removal

    passed = np.float32(counts[:, -1].clip(1) / PHOTONS)
    passed = removal.remove_all_stripe(removal.remove_zinger(passed, 0.1), 3.0, 51, 21)
    beam = rig.beam(rig.centre + rig.tilt * (rig.rows - 1) / 2)
    return [pf.fbp(-np.log(passed.clip(1e-6)), beam, one) for one in ("shepp-logan", "hann")]


def halved(fine):
    return fine.reshape(SIDE, 2, SIDE, 2).mean(axis=(1, 3))


def error(image, fine, where=None):
    where = circle(SIDE) if where is None else where
    return rmse(image[where], halved(fine)[where]) * 1000 / WATER


def ratios_of(seed: int, hu):
    """For each defect, the error over the sound scan's, and over algotom's."""
    rng, fine, plain = np.random.default_rng(seed), attenuation(hu), Rig()
    cases = {one.__name__.replace("_", " "): (plain, plain, one) for one in DEFECTS}
    cases |= {name: (*rigs, lambda _, light: light) for name, rigs in geometries(rng).items()}
    sound, ratios = {}, {}
    for name, (rig, usual, defect) in cases.items():
        if usual not in sound:
            counts = rng.poisson(PHOTONS * np.exp(-usual.integrals(fine)))
            sound[usual] = error(usual.reconstructed(counts, threads=1), fine)
        counts = rng.poisson(PHOTONS * defect(rng, np.exp(-rig.integrals(fine))))
        ours = error(rig.reconstructed(counts, threads=1), fine)
        peer = min(error(one, fine) for one in after_algotom(rig, counts))
        ratios[name] = ours / sound[usual], ours / peer
    return ratios


def defects(setup: Setup) -> None:
    with get_context("fork").Pool() as pool:
        slices = pool.starmap(ratios_of, enumerate(setup.ct("ct/test")), 1)
    ratios = {name: [one[name] for one in slices] for name in slices[0]}
    row = table("Defect", "Over the sound scan's error", "Largest", "Over algotom's", "Largest")
    for name, own in ratios.items():
        row(
            name, *(f"{one:.2f}" for part in np.transpose(own) for one in (part.mean(), part.max()))
        )


def with_implants(rng, fine):
    """The counts of 360 views with three energies and scatter, and where the steel is."""
    rig, places = Rig(360), np.indices(fine.shape)
    is_deep = ndimage.binary_erosion(ndimage.gaussian_filter(fine, 3) > 0.7 * WATER, iterations=12)
    steel = np.zeros(fine.shape, bool)
    for side in (places[1] < SIDE - 40, places[1] > SIDE + 40):
        centre = rng.choice(np.argwhere(is_deep & side))[:, None, None]
        steel |= np.hypot(*(places - centre) * rng.uniform(0.8, 1.2, (2, 1, 1))) < rng.uniform(
            8, 22
        )
    tissue, metal = rig.integrals(fine * ~steel), rig.integrals(np.float32(steel))
    # At about 50, 70 and 100 keV: the photons' share, and tissue's and steel's attenuation.
    energies = (0.3, 1.12, 1.5), (0.45, 0.98, 0.64), (0.25, 0.88, 0.29)
    light = sum(share * np.exp(-soft * tissue - hard * metal) for share, soft, hard in energies)
    scatter = rng.uniform(0.001, 0.01) * ndimage.gaussian_filter1d(light, 40)
    return rng.poisson(PHOTONS * (light + scatter)), steel


def metal(setup: Setup) -> None:
    errors, rig = [], Rig(360)
    for seed, hu in enumerate(setup.ct("ct/test")):
        fine, beam = attenuation(hu), rig.beam(rig.centre)
        counts, steel = with_implants(np.random.default_rng(seed), fine)
        near = ndimage.binary_dilation(halved(steel) > 0, iterations=3)
        is_soft = (np.abs(halved(fine) / WATER - 1) < 0.2) & ~near
        y = np.log(PHOTONS / counts[:, 0].clip(1))
        bridged = fill_lines(y, beam.forward(np.float32(halved(steel) > 0)) < 0.01)
        images = [pf.fbp(one, beam, "hann") for one in (y, bridged)]
        errors.append([error(one, fine, is_soft) for one in (*images, rig.reconstructed(counts))])
    plain, bridged, ours = np.transpose(errors)
    table("FBP, HU", "With the traces interpolated", "priorfield", "Ratio", "Largest")(
        *(f"{one.mean():.0f}" for one in (plain, bridged, ours)),
        *(f"{one:.2f}" for one in ((ours / bridged).mean(), (ours / bridged).max())),
    )
