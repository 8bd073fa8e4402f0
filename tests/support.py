"""Reference values, public data and comparisons that the tests share."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]


def reference(name):
    """The cases of ``tests/reference/<name>.json``."""
    return json.loads((ROOT / "tests" / "reference" / f"{name}.json").read_text())


def public_data(name):
    """A table such as ``"classic/lh"``. The test is skipped where the tables are absent."""
    path = ROOT.parent / "shared" / "data" / f"{name}.csv"
    if not path.exists():
        pytest.skip(f"{name}.csv is not distributed with curvexp, and is not in ../shared/data")
    return pd.read_csv(path)


def assert_close(found, expected, tolerance):
    """Agreement relative to max(1, |expected|)."""
    found, expected = np.broadcast_arrays(found, expected)
    scale = np.maximum(1, np.abs(expected))
    np.testing.assert_allclose(found / scale, expected / scale, 0, tolerance, equal_nan=False)
