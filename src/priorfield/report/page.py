"""One self-contained HTML page that shows what a solve did."""

import base64
import html
import io
import json
from collections.abc import Iterator, Sequence
from importlib import metadata, resources
from string import Template
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from priorfield.images.hounsfield import is_hounsfield
from priorfield.images.image import Image, as_image, files_of
from priorfield.noise.estimation import Noise
from priorfield.planning.layout import Layout
from priorfield.priors.gm_mrf import GMMRF
from priorfield.priors.loading import shipped_names
from priorfield.report.command import without_paths
from priorfield.report.diagnostics import plot_levels, plot_rays, plot_spectra
from priorfield.report.figures import plot_images
from priorfield.report.priors import class_colours
from priorfield.solvers.result import Result
from priorfield.support.arrays import Array, format_shape, rms
from priorfield.support.outputs import Inputs, PathLike, whole_file

_SIDE = 768  # larger planes are shown by their middle, since shrinking would hide the noise
_PIXELS = 2_000_000  # of all the planes shown
_CT_WINDOWS = {
    "Soft tissue": (-160, 240),
    "Lung": (-1350, 150),
    "Bone": (-450, 1050),
    "Brain": (0, 80),
}


def write_report(
    path: PathLike,
    before: ArrayLike,
    result: Result[Any],
    command: Sequence[str] = (),
    overwrite: bool = False,
) -> None:
    """Write the page for `result = solve(before)`, with the `command` that repeats the run.

    Of the input's header it shows only sizes and the unit, and of the command only its options and
    those of their values that cannot be paths.
    """
    first = as_image(before, getattr(result.image, "channel_axis", None))
    last = as_image(result.image, first.channel_axis)
    if first.shape != last.shape:
        raise ValueError("a report needs measurements of the same shape as the result")
    layout = Layout.of(first, None, None)
    planes = _Planes(layout, first, last)
    in_hu = is_hounsfield(first.unit) or is_hounsfield(result.prior.unit)
    rows = (
        f"<tr><th>{name}</th><td>{html.escape(str(fact))}</td></tr>"
        for name, fact in _facts(first, last, result).items()
    )
    figures = (
        f'<figure><img alt="{title}" src="data:image/png;base64,{_png(figure)}">'
        f"<figcaption>{title}</figcaption></figure>"
        for title, figure in _figures(planes, result, in_hu)
        if figure is not None
    )
    page = Template(
        resources.files(__package__).joinpath("page.html").read_text("utf-8")
    ).substitute(
        facts="\n".join(rows),
        figures="\n".join(figures),
        command=html.escape(without_paths(command) or "It was run from Python."),
        data=json.dumps(planes.to_json(in_hu)),
    )
    with whole_file(path, overwrite, Inputs([*files_of(first), *files_of(last)])) as draft:
        draft.write_text(page, "utf-8", "replace")


def _facts(before: Image, after: Image, result: Result[Any]) -> dict[str, object]:
    change = (after.data - before.data)[before.valid]
    unit, is_shipped = before.unit or "", result.prior.name in shipped_names()
    return {
        "Shape": format_shape(before.shape),
        "Noise": result.noise.describe(unit),
        "Prior": f"{result.prior.name if is_shipped else 'your own'}: {result.prior}",
        "Strength": result.strength,
        "Converged": "yes" if result.converged else "no",
        "Change": f"{rms(change):.3g} {unit} RMS, {change.mean():+.2g} on average"
        if change.size
        else "none",
        **({"Rays": str(result.rays)} if result.rays else {}),
        "Version": f"priorfield {metadata.version('priorfield')}",
    }


class _Planes:
    """The middle of a few planes from all through an image."""

    def __init__(self, layout: Layout, before: Image, after: Image) -> None:
        self.layout = layout
        parts = [layout.inward(one) for one in (before.data, after.data, before.valid)]
        self.shape = parts[0].shape
        margins = [max(size - _SIDE, 0) // 2 for size in self.shape[-2:]]
        self.crop: Any = (..., *(slice(margin, margin + _SIDE) for margin in margins))
        self.before, self.after, self.valid = (part[self.crop] for part in parts)
        total = int(np.prod(self.shape[:-2]))
        count = min(total, _PIXELS // int(np.prod(self.before.shape[-2:])), 9)
        numbers = (2 * np.arange(count) + 1) * total // (2 * count)
        self.places = [
            tuple(map(int, np.unravel_index(n, self.shape[:-2] or (1,))))[: len(self.shape) - 2]
            for n in numbers
        ]
        self.middle = self.places[count // 2]

    def to_json(self, in_hu: bool) -> dict[str, Any]:
        """Only numbers and fixed words, so it is safe inside a script."""
        shown = [
            np.array([part[place] for place in self.places])
            for part in (self.before, self.after, self.valid)
        ]
        before, after, valid = shown
        values = after[valid] if valid.any() else np.zeros(1)
        low, high = np.quantile(values, [0.002, 0.998]).tolist()
        change = rms((after - before)[valid]) if valid.any() else 0.0
        return {
            "rows": before.shape[1],
            "columns": before.shape[2],
            "names": [", ".join(map(str, place)) for place in self.places],
            "windows": (_CT_WINDOWS if in_hu else {}) | {"Full range": (low, high)},
            "difference": 3 * change or 1.0,
            "before": _base64(before),
            "after": _base64(after),
        }


def _figures(
    planes: _Planes, result: Result[Any], in_hu: bool
) -> Iterator[tuple[str, Figure | None]]:
    place, prior = planes.middle, result.prior
    if result.rays:
        yield (
            "The residual sinogram in standard deviations, which is noise where the model fits.",
            plot_rays(result.rays.residual, "RdBu_r", (-5, 5)),
        )
        yield (
            "The share of its weight that each ray kept. Those set aside are black.",
            plot_rays(result.rays.trust, "gray", (0, 1)),
        )
    before, after, valid = planes.before[place], planes.after[place], planes.valid[place]
    noise, own = (
        (result.noise, place)
        if isinstance(result.noise, Noise)
        else (result.noise[place[0]], place[1:])
    )
    weights: Array | float = 1.0
    volume, is_one_channel = planes.layout.volume, len(own) < len(place)
    shape = tuple(volume.shape[axis] for axis in volume.axes) if is_one_channel else volume.shape
    if noise.weights is not None and noise.weights.shape == shape:
        # They may be lazy, and then take only a slice for each axis.
        region = (*(slice(n, n + 1) for n in own), *planes.crop[1:])
        weights = np.asarray(planes.layout.inward(noise.weights, is_one_channel)[region]).reshape(
            after.shape
        )
    if not result.rays:
        yield "The noise's standard deviation", plot_levels(noise, after, weights, valid)
    yield (
        "The spectrum of flat regions",
        plot_spectra(before, after, valid, -400 if in_hu else -np.inf),
    )
    if isinstance(prior, GMMRF):
        yield "The most probable class of each patch", plot_images({"": _classes(prior, planes)})


def _classes(prior: GMMRF, planes: _Planes) -> Array:
    """From the fewest planes around the middle one that hold a whole patch."""
    place: list[Any] = list(planes.middle)
    if prior.channels > 1:
        place[0] = slice(None)
    if len(prior.patch) > 2:
        start = min(max(place[-1] - prior.patch[0] // 2, 0), planes.shape[-3] - prior.patch[0])
        place[-1] = slice(start, start + prior.patch[0])
    colours = class_colours(
        prior.with_channel_axis(0), np.nan_to_num(planes.after[tuple(place)], posinf=0, neginf=0)
    )
    return colours[len(colours) // 2] if len(prior.patch) > 2 else colours


def _base64(values: Array) -> str:
    return base64.b64encode(values.astype("<f4").tobytes()).decode()


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    return base64.b64encode(buffer.getvalue()).decode()
