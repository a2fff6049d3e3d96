"""The prior file: an `.npz` of plain arrays, one of which holds JSON. Never a pickle."""

import json
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np

from priorfield.support.arrays import Array
from priorfield.support.outputs import Inputs, PathLike, whole_file

FORMAT_VERSION = 3
LARGEST_FILE = 2**31  # bytes, unpacked


class NewerFormatError(ValueError):
    pass


@dataclass(frozen=True)
class Record:
    kind: str
    about: dict[str, Any]
    settings: dict[str, Any]
    arrays: dict[str, Array]

    def write(self, path: PathLike, overwrite: bool, inputs: Inputs) -> None:
        header = {"format_version": FORMAT_VERSION, "kind": self.kind, "settings": self.settings}
        arrays: dict[str, Any] = {"metadata": json.dumps(header | self.about), **self.arrays}
        with whole_file(path, overwrite, inputs) as draft, draft.open("wb") as file:
            np.savez_compressed(file, **arrays)

    @classmethod
    def read(cls, path: PathLike) -> Record:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > LARGEST_FILE:
                raise ValueError(f"it unpacks to more than {LARGEST_FILE >> 30} GiB")
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        about = json.loads(arrays.pop("metadata").item(), parse_float=_usable_number)
        version = about.pop("format_version")
        if version > FORMAT_VERSION:
            raise NewerFormatError(
                f"{path} has format version {version}, which is newer than the {FORMAT_VERSION} "
                "that this priorfield reads; upgrade priorfield"
            )
        if version == 1 and about["kind"] == "gm-mrf":
            _from_shares_to_steps(about["settings"]["schedule"]["passes"])
        if version == 2 and "tuned_means" in arrays:
            _with_even_windows(arrays)
        return cls(about.pop("kind"), about, about.pop("settings"), arrays)


def _usable_number(text: str) -> float:
    """Settings get squared, and images are float32."""
    if float(text) and not 1e-30 <= abs(float(text)) <= 1e30:
        raise ValueError(f"the setting {text} is too large or too small")
    return float(text)


def _from_shares_to_steps(passes: list[dict[str, float]]) -> None:
    """In version 1 each pass had a share of the result, where now it takes a step towards it."""
    total = 0.0
    for one in passes:
        share = one.pop("result_share")
        total += share
        one["step"] = share / total if total else 1.0


def _with_even_windows(arrays: dict[str, Array]) -> None:
    """In version 2 the network did not shape windows, and three of its tables had other names."""
    names = {"says": "class_features", "hears": "logit_weights", "heeds": "control_weights"}
    for old, new in names.items():
        arrays[f"tuned_{new}"] = arrays.pop(f"tuned_{old}")
    sides = *arrays["tuned_control_weights"].shape[:2], arrays["means"].shape[1]
    arrays["tuned_window_weights"] = np.zeros(sides)
