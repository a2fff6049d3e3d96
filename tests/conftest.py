from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from pydicom.data import get_testdata_file
from skimage.data import camera

import priorfield as pf

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs ../shared/data")
    return folder


@pytest.fixture(scope="session")
def head_file():
    return Path(get_testdata_file("J2K_pixelrep_mismatch.dcm", download=False))


@pytest.fixture(scope="session")
def head(head_file):
    """Air, skull and brain, in HU. No shipped prior has seen a head."""
    return pf.read(head_file).data[100:260, 60:220]


@pytest.fixture(scope="session")
def body(head_file):
    """The whole head, in 1/mm."""
    return 0.02 * (
        1 + pf.read(head_file).data.clip(-1000).reshape(128, 4, 128, 4).mean(axis=(1, 3)) / 1000
    )


@pytest.fixture(scope="session")
def photo():
    return camera()[60:220, 160:320].astype(np.float32)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
