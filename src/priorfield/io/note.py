"""A line of text that carries a header through a format that has no field for some of it."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from priorfield.images.header import Header
from priorfield.io.source import Request

PREFIX = "priorfield "


def _facts(header: Header) -> dict[str, Any]:
    facts = {name: getattr(header, name) for name in ("steps", "unit", "channel_names")}
    facts["affine"] = None if header.affine is None else header.affine.tolist()
    stated = {name: fact for name, fact in facts.items() if fact}
    return {"shape": list(map(int, header.shape)), "axes": header.axes} | stated


def note_of(header: Header, request: Request) -> str:
    """In ASCII. The `header` is that of the values in the order in which they are stored."""
    member = {"stamp": request.stamp, "stack": _facts(request.stack)} if request.stack else {}
    return PREFIX + json.dumps(member | {"image": _facts(header)})


def _read(note: str, part: str) -> dict[str, Any]:
    facts = (
        json.loads(note.removeprefix(PREFIX)).get(part, {}) if note.startswith(PREFIX + "{") else {}
    )
    return facts | ({"affine": np.array(facts["affine"], float)} if "affine" in facts else {})


def with_stack_note(header: Header, note: str) -> Header:
    """That of a folder's images, with what the note in one of them says of their first axis."""
    facts = _read(note, "stack")
    if not facts or facts["shape"][0] != header.shape[0]:
        return header
    steps = facts.get("steps", {}) | dict(header.steps)
    axes = facts["axes"][0] + header.axes[1:]
    return replace(header, axes=axes, steps=steps, affine=facts.get("affine"))


def with_note(header: Header, note: str) -> Header:
    """`header`, completed. A note that another program copied to another shape is passed over."""
    facts = _read(note, "image")
    if not facts or [n for n in facts["shape"] if n > 1] != [n for n in header.shape if n > 1]:
        return header
    return replace(
        header,
        shape=tuple(facts["shape"]),
        axes=facts["axes"],
        steps=facts.get("steps", {}) | dict(header.steps),
        unit=header.unit or facts.get("unit"),
        affine=facts.get("affine") if header.affine is None else header.affine,
        channel_names=header.channel_names or tuple(facts.get("channel_names", ())),
    )
