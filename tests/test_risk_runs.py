"""Risk studies as jobs: infinite risks, bad input, threads, processes and interrupts."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import curvexp as cx
import models
from support import ROOT


def numbers(study):
    return [study.difference(a, b) for a in study.rules for b in study.rules] + [
        study.estimate(rule) for rule in study.rules
    ]


@pytest.mark.parametrize("method", ["mc", "qmc"])
def test_few_replicates_still_judge_a_tail(method):
    def run(model, u, n, seed, **options):
        study = cx.risk(model, u, n, "mle", None, 1024, method, seed, **options)
        return int(np.isinf(study.estimate("mle").se))

    normal, curve = cx.NormalRegression(1), models.normal_cv()
    seeds = range(100)
    flagged = [sum(run(normal, [0, 1], n, k, given=[1]) for k in seeds) for n in (3, 4, 8, 10)]
    assert flagged == [100, pytest.approx(100, abs=2 if method == "mc" else 0), 0, 0]
    assert not any(run(curve, 1, 10, seed) for seed in seeds)


def test_a_boundary_mle_is_counted_and_makes_the_risk_infinite():
    model = cx.CurvedFamily(cx.families.Poisson(), lambda u: {"rate": u}, {"u": models.POSITIVE})
    study = cx.risk(model, 0.5, 4, ["mle", "bayes"], replicates=4096)
    assert study.estimate("mle") == (np.inf, np.inf)
    assert study.difference("bayes", "mle").value == -np.inf
    assert study.infinite == {"mle": study.boundary, "bayes": 0}
    assert study.boundary == pytest.approx(4096 * np.exp(-2), abs=32)
    assert np.isfinite(study.estimate("bayes")).all()
    assert "infinite loss in" in repr(study)


def test_the_predictive_has_a_risk_where_the_extended_plugin_does_not_exist():
    study = cx.risk(models.normal_cv(), 1, 2, ["extended", "bayes"], replicates=2048)
    assert study.undefined == {"extended": 2048, "bayes": 0}
    assert study.estimate("extended").value == np.inf
    assert 0.2 < study.estimate("bayes").value < 0.3


@pytest.mark.parametrize("method", ["mc", "qmc"])
@pytest.mark.parametrize("written", [False, True])
def test_heavy_tails(method, written):
    model, given = (models.location_scale(), None) if written else (cx.NormalRegression(1), [1])

    def of(n):
        options = {"method": method, "given": given}
        studies = [cx.risk(model, [0, 1], n, "mle", rng=seed, **options) for seed in range(3)]
        return np.transpose([study.estimate("mle") for study in studies])

    # The tail indices are 1 and 1.5. The first is the very edge, and noise can carry it over.
    (without_mean, first), (with_mean, second) = of(3), of(4)
    assert np.isinf([first, second]).all()
    assert np.median(without_mean) == np.inf
    assert np.isfinite(with_mean).all()
    assert np.isfinite(of(10)).all()


def test_a_failed_integral_raises():
    with pytest.raises(cx.ImproperPosteriorError, match="in a replicate"):
        cx.risk(models.logit_slope(), 2, None, "bayes", cx.priors.Flat(), given=[-1, 1, 2])


def test_a_target_standard_error():
    study = cx.risk(cx.FisherCircle(), 0, 10, se=2e-5)
    assert study.replicates > 4096
    assert max(found.se for found in numbers(study)) <= 2e-5
    with pytest.raises(cx.ConvergenceError, match="raise se or replicates"):
        cx.risk(cx.FisherCircle(), 0, 10, method="mc", se=1e-12)


@pytest.mark.parametrize("replicates", [2, 33, 1025, 5000])
def test_any_number_of_replicates(replicates):
    rules = {"mle": "mle", "never": lambda mean, n: mean * np.nan}
    study = cx.risk(cx.FisherCircle(), 0, 10, rules, replicates=replicates)
    assert study.replicates == study.undefined["never"] == replicates
    assert np.isfinite(study.estimate("mle")).all()


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"n": 0}, ValueError, "n must be at least 1"),
        ({"n": 2.5}, TypeError, "n must be a whole number"),
        ({"u": -1}, ValueError, "outside its domain"),
        ({"u": np.nan}, ValueError, "finite"),
        ({"rules": []}, ValueError, "number of rules"),
        ({"rules": ["best"]}, ValueError, "no rule 'best'"),
        ({"rules": [cx.rules.MLE()]}, TypeError, "dict from labels"),
        ({"rules": {"a": cx.rules.MLE}}, TypeError, "a rule must be"),
        ({"rules": "empirical_bayes"}, ValueError, "for NormalMean"),
        ({"rules": {"a": lambda mean, n: mean[:, 0]}}, ValueError, "must return shape"),
        ({"rules": {"a": lambda mean, n: 1 / 0}}, ZeroDivisionError, "division"),
        ({"replicates": 1}, ValueError, "replicates must be at least 2"),
        ({"replicates": 1e30}, ValueError, "limit"),
        ({"replicates": 8, "method": "qmc"}, ValueError, "at least 32"),
        ({"method": "exact"}, ValueError, "method must be"),
        ({"se": 0}, ValueError, "se must be"),
        ({"given": [1, 2]}, TypeError, "no covariates"),
        ({"model": models.logit_slope()}, TypeError, "needs covariates"),
        ({"model": models.logit_slope(), "given": [1, 2, 3]}, ValueError, "multiple of the 3"),
    ],
)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        cx.risk(**{"model": models.normal_cv(), "u": 1, "n": 10} | change)


def some_numbers(_=None):
    studies = [
        cx.risk(cx.FisherCircle(), 0, 10, replicates=10**5, method="mc"),
        cx.risk(cx.SpikedCovariance(3), [2, 1, 0, 0, 1, 0, 0, 0], 10, replicates=1024),
        cx.risk(models.normal_cv(), 1, 20, replicates=2048),
        cx.risk(models.normal_cv(), 1, 6, ["mle", "extended"], replicates=2**15),
    ]
    return repr([numbers(study) for study in studies])


@pytest.mark.parametrize("threads", ["1", "3"])
def test_threads_change_nothing(threads):
    path = os.pathsep.join([str(ROOT / "tests"), *sys.path])
    code = "from test_risk_runs import some_numbers; print(some_numbers())"
    environment = os.environ | {"RAYON_NUM_THREADS": threads, "PYTHONPATH": path}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.strip() == some_numbers()


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_pool():
    expected = some_numbers()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map_async(some_numbers, range(2)).get(120) == [expected] * 2


@pytest.mark.parametrize(
    ("model", "u", "given"),
    [
        (cx.FisherCircle(), 0, None),
        (cx.SpikedCovariance(80), [2, *np.eye(80)[0], 1, *np.zeros(80)], None),
        (models.normal_cv(), 1, None),
        (models.saturation(), [10, 2, 0.5], np.arange(1, 13)),
    ],
)
def test_ctrl_c(model, u, given):
    before = cx.risk(cx.FisherCircle(), 0, 10)
    # A shell starts background jobs with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        cx.risk(model, u, 12, replicates=1e10, given=given)
        time.sleep(1)
    assert numbers(cx.risk(cx.FisherCircle(), 0, 10)) == numbers(before)


def test_a_progress_bar(capsys):
    def slow(mean, n):
        time.sleep(0.01)
        return mean

    cx.risk(cx.FisherCircle(), 0, 10, {"slow": slow}, replicates=64)
    assert not capsys.readouterr().err
    cx.risk(cx.FisherCircle(), 0, 10, {"slow": slow}, replicates=64, progress=True)
    assert "64/64" in capsys.readouterr().err


def small_grid(**options):
    rules = {
        "mle": "mle",
        "extended": cx.rules.Extended(lambda mu: -2 * np.log(mu)),
        "own": lambda mean, n: mean,
    }
    return cx.risk_grid(models.normal_cv(), [1, 2, 3], [20, 40], rules, replicates=1024, **options)


def test_a_grid_is_its_studies():
    grid = small_grid()
    alone = cx.risk(models.normal_cv(), 3, 20, "mle", replicates=1024)
    assert grid[2, 0].estimate("mle") == alone.estimate("mle")
    assert grid.difference("mle", "own").se.shape == (3, 2)
    frame = grid.to_frame(baseline="mle").set_index(["mu", "n", "rule"])
    assert len(frame) == 18
    assert frame.loc[(2, 40, "own"), "saving"] == grid[1, 1].difference("mle", "own").value
    with ThreadPoolExecutor(2) as executor:
        assert small_grid(executor=executor).to_frame().equals(grid.to_frame())


def test_pickling():
    grid = small_grid()
    assert pickle.loads(pickle.dumps(grid)).to_frame("mle").equals(grid.to_frame("mle"))
    study = cx.risk(models.logit_slope(), 1, rules="extended", replicates=64, given=[-1, 1, 2])
    assert repr(pickle.loads(pickle.dumps(study))) == repr(study)


def test_a_grid_on_dask():
    distributed = pytest.importorskip("distributed")
    # Without a dashboard the scheduler still serves health pages, so give those a free port.
    loopback = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, dashboard_address=None, **loopback
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        remote = small_grid(executor=client.get_executor())
    assert remote.to_frame("mle").equals(small_grid().to_frame("mle"))
