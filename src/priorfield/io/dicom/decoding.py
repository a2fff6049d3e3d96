"""JPEG lossless for pydicom, whose own plugins for it are GPL or large."""

from typing import Any

import imagecodecs
from pydicom.pixels import get_decoder
from pydicom.uid import JPEGLossless, JPEGLosslessSV1

# These three names are pydicom's interface to a decoding plugin.
DECODER_DEPENDENCIES = dict.fromkeys((JPEGLossless, JPEGLosslessSV1), ("imagecodecs",))


def is_available(uid: str) -> bool:
    return uid in DECODER_DEPENDENCIES


def decode(encoded: bytes, runner: Any) -> bytes:
    samples = imagecodecs.jpeg8_decode(encoded)
    runner.set_option("planar_configuration", 0)
    return samples.astype(f"<u{runner.bits_allocated // 8}").tobytes()


def register() -> None:
    for uid in DECODER_DEPENDENCIES:
        get_decoder(uid).add_plugin("priorfield", (__name__, "decode"))
