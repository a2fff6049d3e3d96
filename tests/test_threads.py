"""Settings of the whole process come back as they were, however calls overlap."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from priorfield.support import threads


def overlap(setting, read):
    """What a second thread reads inside `setting`, after the first, which is still alive, left."""
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        one, other = setting(), setting()
        first.submit(one.__enter__).result()
        second.submit(other.__enter__).result()
        first.submit(one.__exit__, None, None, None).result()
        inside = second.submit(read).result()
        second.submit(other.__exit__, None, None, None).result()
        return inside, first.submit(read).result(), second.submit(read).result()


def test_blas_is_serial_until_the_last_thread_leaves():
    def limits():
        ours = {one.filepath for one in threads._blas_libraries()[0]}
        return {one["num_threads"] for one in threadpool_info() if one["filepath"] in ours}

    with threadpool_limits(2, "blas"):
        with threads.using_threads():  # it lets go of threadpoolctl's controlling thread
            pass
        assert overlap(threads.using_threads, limits) == ({1}, {2}, {2})


class ThreadLocalBlas(threading.local):
    num_threads = 4

    def set_num_threads(self, count):
        self.num_threads = count


def test_blas_with_a_limit_for_each_thread_is_serial_in_each(monkeypatch):
    blas = ThreadLocalBlas()
    monkeypatch.setattr(threads, "_blas_libraries", lambda: ([], [blas]))
    assert overlap(threads.using_threads, lambda: blas.num_threads) == (1, 4, 4)
    with threads.using_threads(2):
        assert set(threads.parallel_map(lambda _: blas.num_threads, range(8))) == {1}


def test_tf32_is_off_until_the_last_thread_leaves():
    torch = pytest.importorskip("torch")
    from priorfield.estimator.tensors.engine import exact_products

    def precisions():
        return torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision

    with torch.backends.flags(fp32_precision="tf32"):
        inside, *after = overlap(lambda: exact_products(torch.device("cpu")), precisions)
    assert (inside, after) == (("ieee", "ieee"), [("tf32", "tf32")] * 2)
    assert precisions()[0] == "none"
