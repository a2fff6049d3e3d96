"""A symmetric matrix that links each pixel to a few neighbours."""

from priorfield.kernels.compile import kernel
from priorfield.support.arrays import Array


@kernel
def multiply(
    diagonal: Array, links: Array, steps: Array, v: Array, first: int, last: int, out: Array
) -> None:
    """Entries `first:last` of `B v`, on flat arrays. `links[n, s]` is `B[s, s + steps[n]]`."""
    # Loops over slices from 0 vectorise; loops with computed indices do not.
    for start in range(first, last, 4096):
        stop = min(start + 4096, last)
        total, own, values = out[start:stop], diagonal[start:stop], v[start:stop]
        for s in range(total.size):
            total[s] = own[s] * values[s]
        for n in range(steps.size):
            step = steps[n]
            link, values = links[n, start:stop], v[start + step : stop + step]
            for s in range(values.size):
                total[s] += link[s] * values[s]
            begin = max(start, step)
            if begin < stop:
                link, values = links[n, begin - step : stop - step], v[begin - step : stop - step]
                later = out[begin:stop]
                for s in range(later.size):
                    later[s] += link[s] * values[s]
