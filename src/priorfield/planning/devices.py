"""Where the work runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from priorfield.estimator.engine import NUMBA, Engine, using_engine
from priorfield.support.arrays import is_xarray
from priorfield.support.extras import require

if TYPE_CHECKING:
    import torch


def is_tensor(values: object) -> bool:
    return any(kind.__module__ == "torch" for kind in type(values).__mro__)


def from_tensor(values: Any) -> Any:
    """Anything else is left as it is."""
    if not is_tensor(values):
        return values
    narrow = values.is_floating_point() and values.element_size() < 4  # NumPy lacks bfloat16
    return (values.float() if narrow else values).numpy(force=True)


def like(values: Any, given: Any) -> Any:
    """`values` as a tensor on the same device, or as a `DataArray`, if `given` was one."""
    if is_xarray(given):
        return given.copy(data=values)
    if not is_tensor(given):
        return values
    import torch

    return torch.from_numpy(values).to(given.device)


def checked_device(device: Any) -> torch.device:
    require("torch", "torch", f"device={str(device)!r}")
    import torch

    try:
        found = torch.device(device)
    except RuntimeError:
        raise ValueError(f'device must be "cpu", "cuda" or "cuda:N", but is {device!r}') from None
    if found.type not in ("cpu", "cuda"):
        raise ValueError(f'device must be "cpu", "cuda" or "cuda:N", but is {device!r}')
    if found.type == "cuda" and (found.index or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"there is no GPU {found}: PyTorch {torch.__version__} sees "
            f"{torch.cuda.device_count()}. Check nvidia-smi and install a CUDA build of PyTorch, "
            "or leave out device= (--device) to use the CPU"
        )
    return found


def device_of(values: Any) -> Any:
    """That of a tensor on a GPU, and otherwise `None`."""
    return values.device if is_tensor(values) and values.is_cuda else None


@contextmanager
def on_device(device: Any) -> Iterator[Engine]:
    """Run mixtures through PyTorch on `device`, or through Numba if that is `None`."""
    if device is None:
        with using_engine(NUMBA):
            yield NUMBA
        return
    found = checked_device(device)
    from priorfield.estimator.tensors.engine import TorchEngine, exact_products

    engine = TorchEngine(found)
    with using_engine(engine), exact_products(found):
        yield engine
