"""A command line as a report may show it. Any path can hold a name, so only known words stay."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from priorfield.priors.loading import shipped_names

_HIDDEN = "FILE"
_COMMANDS = "denoise", "deblur", "inpaint", "reconstruct"
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"
# For each option, the values that are shown.
_VALUES = dict.fromkeys(
    (
        "bin",
        "centre",
        "channel-axis",
        "dark",
        "fan",
        "flat",
        "iterations",
        "keep",
        "phase",
        "size",
        "spacing",
        "strength",
        "threads",
        "water",
    ),
    _NUMBER,
) | {
    "angle-unit": "deg|rad",
    "angles": rf"{_NUMBER} *: *{_NUMBER} *(deg|rad)?(rees|ians)?",
    "axes": "[tczyxr?]+",
    "boundary": "unknown|wrap|reflect",
    "device": r"cpu|cuda(:\d+)?",
    "dtype": "float32",
    "effort": "fast|balanced|best",
    "filter": "ramp|shepp-logan|cosine|hamming|hann",
    "hardening": f"auto|{_NUMBER}",
    "method": "auto|map|fbp",
    "noise": f"auto|{_NUMBER}",
    "prior": "|".join(shipped_names()),
    "region": r"\d*:\d*, *\d*:\d*",
    "series": r"\d{1,4}",  # a series' number, but not its UID
    "slices": r"\d*:?\d*",
    "tissue": rf"(lung|fat|soft|bone|({_NUMBER})?:({_NUMBER})?)={_NUMBER}",
    "views": r"\d*:\d*(:\d*)?",
}
_OTHERS = (
    "kernel",
    "known",
    "line-integrals",
    "link",
    "missing",
    "no-link",
    "no-rings",
    "non-negative",
    "overwrite",
    "report",
    "rings",
)


def without_paths(command: Sequence[str]) -> str:
    shown: list[str] = []
    awaited: list[str] = []  # the options whose values come next
    for place, word in enumerate(map(str, command)):
        name, equals, value = word.removeprefix("--").partition("=")
        if word.startswith("--") and (name in _VALUES or name in _OTHERS):
            awaited = [name] * {"fan": 2, "phase": 3}.get(name, name in _VALUES)
            shown.append(f"--{name}{equals}{_value(awaited, value) if equals else ''}")
        elif word in (("priorfield",), _COMMANDS, ())[min(place, 2)]:
            shown.append(word)
        else:
            shown.append(_value(awaited, word))
    return shlex.join(shown)


def _value(awaited: list[str], word: str) -> str:
    option = awaited.pop() if awaited else None
    is_known = option is not None and re.fullmatch(_VALUES[option], word, re.IGNORECASE)
    # A flat field is a number or a path, and a folder's name can be a number.
    is_path = is_known and option in ("flat", "dark") and Path(word).exists()
    return word if is_known and not is_path else _HIDDEN
