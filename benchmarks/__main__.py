"""Run a case beside its peer, and print a table."""

import argparse
import pkgutil
from pathlib import Path

from benchmarks.harness import Setup

CASES = {
    "ct-white": "white:ct_white",
    "photo-white": "white:photo_white",
    "efforts": "efforts:efforts",
    "own-tuning": "tuning:own_tuning",
    "own-noise": "tuning:scanner_noise_left",
    "training": "training:training",
    "ct-real": "real:ct_real",
    "ct-blind": "real:ct_blind",
    "microscopy": "real:microscopy",
    "noisy-training": "real:noisy_training",
    "fmd": "blind:fmd",
    "w2s": "blind:w2s",
    "exports": "blind:exports",
    "camera": "blind:camera",
    "clean": "blind:clean",
    "phantom": "faint:phantom",
    "spots": "faint:spots",
    "zoo": "blind:zoo_",
    "bias": "fidelity:bias",
    "lesions": "fidelity:lesions",
    "almost-clean": "fidelity:almost_clean",
    "volume": "stacks:volume",
    "frames": "linking:frames",
    "nuclei": "linking:nuclei",
    "flash": "linking:flash",
    "mr-volume": "linking:mr_volume",
    "diffusion": "linking:diffusion",
    "spacings": "stacks:spacings",
    "series": "stacks:series",
    "colour": "stacks:colour",
    "spectral": "stacks:spectral",
    "projector": "tomography:projection",
    "low-dose-scan": "tomography:low_dose",
    "sparse-scan": "tomography:sparse",
    "scan-stack": "tomography:stack",
    "large-scan": "tomography:large",
    "real-scans": "real_scans:held_out_views",
    "defects": "defects:defects",
    "metal": "defects:metal",
    "zingers": "real_scans:zingers",
    "own-part": "real_scans:own_part",
    "htc": "real_scans:htc",
    "implicit": "report:implicit",
    "implicit-bsd68": "report:implicit_textured",
    "deblur": "inverse:deblur",
    "inpaint": "inverse:inpaint",
    "store": "large:store",
    "workers": "large:workers",
    "cone": "cone:cone",
    "epll": "epll:epll",
    "sweep": "sweep:sweep",
    "limits": "limits:limits",
    "papers": "papers:papers",
    "footprint": "footprint:footprint",
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("cases", nargs="+", choices=CASES)
parser.add_argument("--data", type=Path, default=Path("../shared/data"))
parser.add_argument("--levels", type=float, nargs="+", default=(), help="only these noise levels")
parser.add_argument("--limit", type=int, help="only the first images of each folder")
arguments = parser.parse_args()
for case in arguments.cases:
    print(f"\n## {case}")
    run = pkgutil.resolve_name(f"benchmarks.{CASES[case]}")
    run(Setup(arguments.data, tuple(arguments.levels), arguments.limit))
