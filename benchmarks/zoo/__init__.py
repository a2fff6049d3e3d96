"""A seeded generator of noisy images, so that there is always a fresh case."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.zoo import noises, scenes


class Case(NamedTuple):
    names: tuple[str, ...]
    """Of the scene, the source of noise and any damage."""
    source: noises.Noisy
    """Before the damage."""
    noisy: noises.Noisy


def _choice(rng, chances):
    return list(chances)[
        rng.choice(len(chances), p=np.divide([*chances.values()], sum(chances.values())))
    ]


def case(rng: np.random.Generator, data: Path, part: str, shape, colour: bool = False) -> Case:
    """From the `part` "train" or "test" of the scenes. With `colour`, some photos have it."""
    source, damage = _choice(rng, noises.SOURCES), _choice(rng, noises.DAMAGES)
    chances = dict(zip(scenes.KINDS, (4, 3, 1, 1, 1), strict=True))
    usual = {
        "rician": "mri",
        "back_projected": "ct",
        "reconstructed": "ct",
        "demosaiced": "photo",
        "scanned": "cells",
    }
    if source.__name__ in usual:
        chances[usual[source.__name__]] += 12
    kind = _choice(rng, chances)
    chance = {"demosaiced": 0.8, "rician": 0, "back_projected": 0, "reconstructed": 0}.get(
        source.__name__, 0.2
    )
    colour = colour and kind == "photo" and rng.random() < chance
    x = scenes.scene(rng, data, part, kind, shape, colour)
    is_rough = part == "train" and rng.random() < (0.5 if source is noises.none else 0.2)
    if kind == "photo" and is_rough:
        x = scenes.thicket(rng, data, part, x)
    if kind == "photo" and rng.random() < (0.4 if source is noises.none else 0.12):
        x = scenes.with_texture(rng, x)
    if kind == "photo" and rng.random() < 0.25:
        x = scenes.sharpened(rng, x)
    return _spoiled(rng, kind, x, source, damage)


def microscope_case(rng: np.random.Generator, x: np.ndarray) -> Case:
    """A scene `x` with the noise of a microscope, or now and then with any other."""
    sources = noises.SOURCES | {noises.photon: 22, noises.scanned: 8, noises.intensified: 10}
    sources[noises.demosaiced] *= 2
    del sources[noises.none]
    damages = noises.DAMAGES | {noises.blotches: 4}
    return _spoiled(rng, "cells", x, _choice(rng, sources), _choice(rng, damages))


def _spoiled(rng, kind: str, x, source, damage) -> Case:
    if damage is None and source in (noises.white, noises.photon) and rng.random() < 0.12:
        x = scenes.with_beads(rng, x)
    plain = source(rng, x)
    names = kind, source.__name__, *([damage.__name__] if damage else [])
    return Case(names, plain, damage(rng, plain) if damage else plain)
