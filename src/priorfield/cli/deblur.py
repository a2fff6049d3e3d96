"""`priorfield deblur`."""

from pathlib import Path
from typing import Literal

import priorfield as pf
from priorfield.cli.options import Paths
from priorfield.cli.restore import DEFAULTS, Restoring
from priorfield.io.kernel import read_kernel


def deblur(
    *paths: Paths,
    kernel: Path,
    boundary: Literal["unknown", "wrap", "reflect"] = "unknown",
    options: Restoring = DEFAULTS,
) -> None:
    """Undo a known blur.

    Args:
        kernel: The blur of one point: an image, .npy or a text table. It is scaled to sum to 1.
        boundary: What lies beyond the frame. For a real picture that is unknown.
    """
    blur = pf.Blur(read_kernel(kernel), boundary)
    options.run(paths, {"operator": blur}, files=[kernel])
