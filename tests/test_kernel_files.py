import numpy as np
import pytest
from numpy.testing import assert_allclose

import priorfield as pf
from priorfield.io.kernel import read_kernel

KERNEL = np.array([[0, 1.5, 0], [1, 4, 2]])


@pytest.mark.parametrize(
    "text",
    [
        "0 1.5 0\n1 4 2",
        "0,1.5,0\r\n1,4,2\r\n\r\n",
        "0, 1.5, 0,\n,,\n1, 4, 2,\n",
        "\ufeff0;1,5;0\n1;4;2\n",
        "0\t1,5\t0\n1\t4\t2\n",
        '"0","1.5","0"\n"1","4","2"\n',
        "Point spread of lens 2\n\nleft,middle,right\n0,15E-1,0\n1,4,2  # last row\n",
        "Lens 2 PSF\n0,1.5,0\n1,4,2",
        "[[0.  1.5 0. ]\n [1.  4.  2. ]]",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "kernel.CSV").write_bytes(text.encode())
    assert_allclose(read_kernel(tmp_path / "kernel.CSV"), KERNEL / KERNEL.sum())


@pytest.mark.parametrize("name", ["kernel.png", "kernel.tif", "kernel.npy"])
def test_a_picture_is_a_kernel_too(tmp_path, name):
    pf.write(tmp_path / name, 20 * KERNEL)
    assert_allclose(read_kernel(tmp_path / name), KERNEL / KERNEL.sum())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no numbers"),
        ("0 0\n0 0", "all zero"),
        ("1 nan", "NaN"),
        ("1 -1", "sums to 0"),
        ("1 2 3\n4 5", "line 2 has 2 numbers"),
        ("1,,3\n4,5,6", "line 1 has ''"),
        ("l 2 1\n2 4 2\n1 2 1", "line 1 has 'l'"),
        ("#DIV/0!,2,1\n2,4,2", "line 1 has '#DIV/0!'"),
        ("n/a,n/a,1\n2,4,2", "line 1 has 'n/a'"),
        ("PSF\nNA;NA;NA\n2;4;2", "line 2 has 'NA'"),
        ("x 1\n2 4", "line 1 has 'x'"),
        ("about 1,2,1\n2,4,2", "line 1 has 'about'"),
        ("0,05,0,9,0,05", "commas"),
        ("0,1,2\n1,2,1\n2,4,2\n1,2,1", "index"),
    ],
)
def test_an_unclear_table_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "kernel.txt").write_text(text)
    with pytest.raises(ValueError, match=cause):
        read_kernel(tmp_path / "kernel.txt")
