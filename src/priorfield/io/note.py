"""A line of text that carries a header through a format that has no field for some of it."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from priorfield.header import Header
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


def with_note(header: Header, note: str, part: str = "image") -> Header:
    """`header`, completed. A note that another program copied to another shape is passed over."""
    facts = json.loads(note.removeprefix(PREFIX)).get(part) if note.startswith(PREFIX + "{") else {}
    if not facts or [n for n in facts["shape"] if n > 1] != [n for n in header.shape if n > 1]:
        return header
    affine = np.array(facts["affine"], float) if "affine" in facts else None
    return replace(
        header,
        shape=tuple(facts["shape"]),
        axes=facts["axes"],
        steps=facts.get("steps", {}) | dict(header.steps),
        unit=header.unit or facts.get("unit"),
        affine=affine if header.affine is None else header.affine,
        channel_names=header.channel_names or tuple(facts.get("channel_names", ())),
    )
