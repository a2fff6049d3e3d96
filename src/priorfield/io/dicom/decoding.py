"""Lossless and 12-bit JPEG for pydicom, whose own plugins for them are GPL or large."""

from typing import Any

import imagecodecs
from pydicom.pixels import get_decoder
from pydicom.uid import JPEGExtended12Bit, JPEGLossless, JPEGLosslessSV1

# These three names are pydicom's interface to a decoding plugin.
DECODER_DEPENDENCIES = dict.fromkeys(
    (JPEGExtended12Bit, JPEGLossless, JPEGLosslessSV1), ("imagecodecs",)
)


def is_available(uid: str) -> bool:
    return uid in DECODER_DEPENDENCIES


def decode(encoded: bytes, runner: Any) -> bytes:
    # pydicom converts the colours itself.
    space = "YCbCr" if runner.photometric_interpretation.startswith("YBR") else None
    samples = imagecodecs.jpeg8_decode(encoded, colorspace=space, outcolorspace=space)
    runner.set_option("planar_configuration", 0)
    return samples.astype(f"<u{runner.bits_allocated // 8}").tobytes()


def register() -> None:
    for uid in DECODER_DEPENDENCIES:
        get_decoder(uid).add_plugin("priorfield", (__name__, "decode"))
