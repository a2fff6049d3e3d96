"""How much is left of things that the noise nearly hides."""

import numpy as np
from scipy import ndimage, special

import priorfield as pf
from benchmarks.harness import Setup, table

DISC = 5, 20  # mm across, and HU
APART = 32  # pixels from one thing to the next
SPOT_WIDTH, SPOT_PHOTONS, BACKGROUND = 1.3, 100, 20
RADII = np.hypot.outer(*[np.arange(APART) - APART // 2] * 2)


def cells(image):
    """Its squares of the side `APART`, by rows and columns."""
    return image.reshape(-1, APART, image.shape[1] // APART, APART).swapaxes(1, 2)


def detectability(absent, present, width: float) -> float:
    """Of a Hotelling observer with six Laguerre-Gauss channels."""
    squares = 2 * np.pi * (RADII / width) ** 2
    channels = np.exp(-squares / 2) * special.eval_laguerre(np.arange(6)[:, None, None], squares)
    outputs = [np.einsum("nij,cij->cn", one, channels) for one in (absent, present)]
    signal = (outputs[1] - outputs[0]).mean(axis=1)
    return np.sqrt(signal @ np.linalg.solve(sum(map(np.cov, outputs)) / 2, signal))


def disc_scores(scans: list[pf.Image], denoise=pf.denoise) -> tuple[float, ...]:
    """In the middle 120 mm of uniform slices: the discs' contrast kept, their d' over the input's,
    the median share of the noise left, and its 95th over its 5th percentile."""
    pixel, samples, shares = scans[0].spacing[0], [], []
    disc = DISC[0] / 2 / pixel > RADII
    for scan in scans:
        smooth = ndimage.gaussian_filter(scan.data, 8)
        centre = np.array(ndimage.center_of_mass(smooth > -200))
        inside = np.hypot(*(np.indices(scan.shape) - centre[:, None, None])) < 60 / pixel
        output = denoise(scan).data
        before, after = (
            ndimage.uniform_filter((one - smooth) ** 2, 33) for one in (scan.data, output)
        )
        shares.append(np.sqrt(after[inside] / before[inside]))
        trend = ndimage.gaussian_filter(scan.data, 20)
        for shift in (0, APART // 2):
            chosen = cells(np.roll(inside, shift, (0, 1)))[..., APART // 2, APART // 2]
            marked = scan.data + DISC[1] * np.roll(np.kron(chosen, disc), -shift, (0, 1))
            images = scan.data, marked, output, denoise(pf.Image(marked, scan.spacing, "HU")).data
            samples.append([cells(np.roll(one - trend, shift, (0, 1)))[chosen] for one in images])
    samples = np.concatenate(samples, axis=1)
    kept = (samples[3] - samples[2])[:, disc].mean() / DISC[1]
    given, found = (detectability(*pair, 1.5 * DISC[0] / pixel) for pair in np.split(samples, 2))
    low, middle, high = np.quantile(np.concatenate(shares), [0.05, 0.5, 0.95])
    return kept, found / given, middle, high / low


def phantom(setup: Setup) -> None:
    scans = [pf.read(setup.data / f"ct/phantom/{number}.dcm") for number in range(57, 63)]
    row = table("Contrast kept", "d' over the input's", "Noise left", "95th over 5th percentile")
    row(*(f"{score:.2f}" for score in disc_scores(scans)))


def spots(setup: Setup) -> None:
    """Gaussian spots in every other square of an even background."""
    spot = np.exp(-((RADII / SPOT_WIDTH) ** 2) / 2)
    spot *= SPOT_PHOTONS / spot.sum()
    chosen = np.indices((16, 16)).sum(axis=0) % 2 == 0
    kept, false = [], []
    for seed in range(setup.limit or 3):
        rng = np.random.default_rng(seed)
        marked, empty = (
            pf.denoise(rng.poisson(BACKGROUND + np.kron(places, spot))) - BACKGROUND
            for places in (chosen, 0 * chosen)
        )
        kept.append(cells(marked)[chosen][:, RADII < 3 * SPOT_WIDTH].sum(axis=1).mean())
        false.append(ndimage.label(empty > spot.max() / 3)[1])
    row = table("Light kept", "Peaks of a third of a spot's, in 512x512 of empty background")
    row(f"{np.mean(kept) / SPOT_PHOTONS:.0%}", f"{np.mean(false):.1f}")
