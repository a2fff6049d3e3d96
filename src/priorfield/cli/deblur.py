"""`priorfield deblur`."""

from pathlib import Path
from typing import Literal

import priorfield as pf
from priorfield.cli.restore import DEFAULTS, Restoring
from priorfield.io.kernel import read_kernel


def deblur(
    source: Path,
    output: Path,
    /,
    *,
    kernel: Path,
    boundary: Literal["unknown", "wrap", "reflect"] = "unknown",
    options: Restoring = DEFAULTS,
) -> None:
    """Undo a known blur.

    Args:
        source: A DICOM, PNG, TIFF or .npy file.
        output: The file to write; its suffix names the format.
        kernel: The blur of one point: an image, .npy or a text table. It is scaled to sum to 1.
        boundary: What lies beyond the frame. For a real picture that is unknown.
    """
    options.run(pf.read(source), pf.Blur(read_kernel(kernel), boundary), output)
