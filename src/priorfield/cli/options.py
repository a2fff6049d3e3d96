"""Options that several commands share."""

from typing import Annotated, Literal

from cyclopts import Parameter

Flag = Annotated[bool, Parameter(negative=(), show_default=False)]
Overwrite = Annotated[Flag, Parameter(help="Replace the output if it exists.")]
Threads = Annotated[int | None, Parameter(help="At most this many threads; by default all cores.")]
ChannelAxis = Annotated[
    int | None, Parameter(help="The axis that holds channels, for a file that does not say.")
]
Axes = Annotated[
    str | None,
    Parameter(help="The axes' names, such as tyx, from t, c, z, y, x and r for repeats."),
]
Paths = Annotated[
    str,
    Parameter(
        name="IN... OUT",
        help="A file or a folder of slices, then the file or folder to write; a suffix names the "
        "format. With several inputs, OUT is a folder for them all.",
    ),
]
Series = Annotated[str | None, Parameter(help="Which image to take, if the input holds several.")]
Effort = Annotated[
    Literal["fast", "balanced", "best"], Parameter(help="How much time to spend on less error.")
]
Memory = Annotated[
    str | None,
    Parameter(
        help="The most to use, such as 4GB, between Zarr or HDF5 stores. With a cluster, in "
        "each task."
    ),
]
Scheduler = Annotated[
    str | None,
    Parameter(
        help="The address of a dask.distributed scheduler, whose workers can read the input."
    ),
]
Device = Annotated[
    str | None, Parameter(help="A GPU for a GM-MRF, such as cuda. It needs PyTorch.")
]
