"""Options that several commands share."""

from typing import Annotated

from cyclopts import Parameter

Flag = Annotated[bool, Parameter(negative=(), show_default=False)]
Overwrite = Annotated[Flag, Parameter(help="Replace the output if it exists.")]
Threads = Annotated[int | None, Parameter(help="At most this many threads; by default all cores.")]
ChannelAxis = Annotated[
    int | None, Parameter(help="The axis that holds channels, for a file that does not say.")
]
