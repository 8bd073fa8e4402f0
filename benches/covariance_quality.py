"""Compare the spike's predictions with scikit-learn's covariance estimators.

    python benches/covariance_quality.py [--data DIRECTORY]

The first table is the KL loss on simulated normal data. The second is the held-out log score on
real data: scikit-learn's wine and, if DIRECTORY has them, frets.csv and eustockmarkets.csv from
Rdatasets. The error is the largest standard error of a difference from the first column.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.covariance import OAS, LedoitWolf
from sklearn.datasets import load_wine

import curvexp as cx

REPLICATES = 200
COLUMNS = ["Bayes", "extended", "PCA, 1", "PCA, 3", "OAS", "Ledoit-Wolf"]


def probabilistic_pca(residuals, components):
    """The MLE of Tipping and Bishop. scikit-learn's PCA overstates the noise if n < l."""
    values, vectors = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    values[:-components] = values[:-components].mean()
    return (vectors * values) @ vectors.T


def fitted(x, noise=None, mean=None):
    """Each method's density, in the order of COLUMNS. Only the spike can be told the noise."""
    post = cx.SpikedCovariance(x.shape[1], noise, mean).posterior(x)
    centre = post.extended_plugin().mean()
    covariances = [probabilistic_pca(x - centre, k) for k in (1, 3)]
    covariances += [
        kind(assume_centered=True).fit(x - centre).covariance_ for kind in (OAS, LedoitWolf)
    ]
    normals = [stats.multivariate_normal(centre, covariance) for covariance in covariances]
    return [post.predictive(), post.extended_plugin(), *normals]


def print_row(name, results):
    means, errors = np.mean(results, 0), stats.sem(np.subtract(results, np.array(results)[:, :1]))
    print("|", name, "|", " | ".join(f"{mean:.2f}" for mean in means), f"| {errors.max():.2f} |")


def print_head(title):
    print(f"\n| {title} |", " | ".join(COLUMNS), "| error |\n" + "|---" * (len(COLUMNS) + 2) + "|")


def normal_loss(variances, mean, covariance):
    """The KL divergence from N(0, diag(variances))."""
    precision = np.linalg.inv(covariance)
    log_ratio = np.linalg.slogdet(covariance)[1] - np.log(variances).sum()
    return (np.diag(precision) @ variances + mean @ precision @ mean + log_ratio - len(mean)) / 2


def simulated(rng):
    print_head("KL loss")
    for name, dim, n, excess, *known in [
        ("one spike of 5, mean and noise known", 80, 40, [5], 1, 0),
        ("one spike of 5", 80, 40, [5]),
        ("one spike of 5", 5, 20, [5]),
        ("no spike", 80, 40, []),
        ("spikes of 20, 10 and 5", 80, 40, [20, 10, 5]),
        ("variances from 1 to 100", 20, 100, np.geomspace(1, 100, 20) - 1),
    ]:
        variances, losses = 1 + np.pad(excess, (0, dim - len(excess))), []
        for _ in range(REPLICATES):
            x, y = np.split(rng.normal(size=(n + 64, dim)) * np.sqrt(variances), [n])
            bayes, extended, *normals = fitted(x, *known)
            loss = normal_loss(variances, extended.mean(), extended.cov())
            gain = np.mean(bayes.logpdf(y) - extended.logpdf(y))
            losses.append(
                [loss - gain, loss, *(normal_loss(variances, p.mean, p.cov) for p in normals)]
            )
        print_row(f"{name}, l = {dim}, n = {n}", losses)


def real(rng, directory):
    wine = load_wine().data
    tables = [
        ("wine, standardised", stats.zscore(wine), [10, 100]),
        ("wine, raw units", wine, [100]),
    ]
    if (directory / "frets.csv").exists():
        prices = pd.read_csv(directory / "eustockmarkets.csv")[["DAX", "SMI", "CAC", "FTSE"]]
        frets = pd.read_csv(directory / "frets.csv")[["l1", "b1", "l2", "b2"]]
        tables += [
            ("frets", frets.to_numpy(float), [8, 20]),
            ("stock returns in %", 100 * np.diff(np.log(prices), axis=0), [10, 250]),
        ]
    print_head("log score")
    for name, table, sizes in tables:
        for n in sizes:
            splits = (np.split(rng.permutation(table)[: n + 200], [n]) for _ in range(REPLICATES))
            scores = [[density.logpdf(y).mean() for density in fitted(x)] for x, y in splits]
            print_row(f"{name}, l = {table.shape[1]}, n = {n}", scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(__file__).parents[2] / "shared" / "data" / "classic"
    parser.add_argument("--data", type=Path, default=default, metavar="DIRECTORY")
    directory, rng = parser.parse_args().data, np.random.default_rng(0)
    simulated(rng)
    real(rng, directory)


if __name__ == "__main__":
    main()
