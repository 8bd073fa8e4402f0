"""Simulated risks beside the theory of extended plug-in densities.

    python examples/reproduce_theory.py [folder for the figures]

A gain is n^2 times the risk saved. The theory is its limit, which is off by order 1/n.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import curvexp as cx

GAINS = ["parallel", "extended", "bayes"]


def heading(title):
    print(f"\n{title}\n{'':34}{'simulated':>20}{'theory':>10}")


def compare(label, study, first, second, theory):
    value, se = np.multiply(study.difference(first, second), study.n**2)
    print(f"  {label:32}{value:10.4f} +- {se:.4f}{theory:10.4f}")


def spike(dim):
    """The model, and a function from a strength to a point."""
    return cx.SpikedCovariance(dim, noise=1, mean=0), lambda strength: [strength, *np.eye(dim)[0]]


def circle(axes):
    heading("Fisher's circle, n = 4096: gains over the plug-in")
    for sigma, ax in zip([1, 2], axes, strict=True):
        sizes = 2 ** np.arange(2, 13)
        grid = cx.risk_grid(cx.FisherCircle(sigma), [0], sizes, ["mle", "extended", "bayes"])
        compare(f"sigma = {sigma}, extended", grid[0, -1], "mle", "extended", sigma**2 / 8)
        compare(f"sigma = {sigma}, bayes", grid[0, -1], "mle", "bayes", (sigma**2 + 2) / 8)
        grid.plot(ax=ax).set(title=f"Circle, $\\sigma$ = {sigma}", ylim=(0, None))


def plane_spike(ax):
    model, point = spike(2)
    heading("Spike in 2 dimensions, n = 1000: gains over the plug-in with the same parallel shift")
    strengths = [1, 1.5, 2, 3, 5]
    grid = cx.risk_grid(model, map(point, strengths), 1000, [*GAINS, "mle"], replicates=2**14)
    for index, strength in enumerate(strengths):
        gain = (1 + 1 / strength) ** 2 / 4
        for rule, theory in [("extended", gain), ("bayes", gain + 5 / 4)]:
            compare(f"strength = {strength}, {rule}", grid[index, 0], "parallel", rule, theory)
    print("The default prior's parallel shift costs more than that, so over the MLE's plug-in:")
    compare("strength = 2, extended", grid[2, 0], "mle", "extended", -27 / 16)
    for rule in GAINS[1:]:
        grid.plot("parallel", rule, ax=ax).set(title="Spike, $l$ = 2, $n$ = 1000", ylim=(0, 3))


def stein(ax):
    dim, n, distances = 5, 400, np.linspace(0.5, 2, 7)
    heading(
        f"Normal mean in {dim} dimensions, n = {n}: the gain of Stein's prior over the flat one"
    )
    rules = {"flat": "bayes", "Stein": cx.rules.Bayes(cx.priors.Stein())}
    grid = cx.risk_grid(cx.NormalMean(dim), np.outer(distances, np.eye(dim)[0]), n, rules)
    for index, distance in list(enumerate(distances))[::2]:
        theory = (dim - 2) ** 2 / (2 * distance**2)
        compare(f"|mean| = {distance:g}", grid[index, 0], "flat", "Stein", theory)
    grid.plot(ax=ax).set(title=f"Stein's prior, $d$ = {dim}, $n$ = {n}", xlabel="|mean|")


def larger_spike(dim, sizes, replicates, ax):
    model, point = spike(dim)
    grid = cx.risk_grid(model, [point(2)], sizes, GAINS, replicates=replicates)
    heading(f"Spike in {dim} dimensions, strength 2, n = {sizes[-1]}: the same gains")
    gain = (dim - 1) * (1 + 1 / 2) ** 2 / 4
    for rule, theory in [("extended", gain), ("bayes", gain + (2 * dim + 1) / 4)]:
        compare(rule, grid[0, -1], "parallel", rule, theory)
    grid.plot(ax=ax).set(title=f"Spike, $l$ = {dim}, strength 2", ylim=(0, None))


def bayes_risks(ax):
    curve = cx.CurvedFamily(
        cx.families.Normal(), lambda mu: {"mean": mu, "var": mu**2}, {"mu": (0, np.inf)}
    )
    studies = {
        "circle\n$n$ = 3": cx.bayes_risk(cx.FisherCircle(), n=3),
        "$N(\\mu, \\mu^2)$\n$n$ = 10": cx.bayes_risk(curve, {"mu": stats.lognorm(0.5)}, 10),
        "spike, $l$ = 5\n$n$ = 20": cx.bayes_risk(spike(5)[0], n=20, replicates=2**14),
        "spike, $l$ = 80\n$n$ = 40": cx.bayes_risk(spike(80)[0], n=40, replicates=2**11),
    }
    order = ["bayes", "extended", "plugin", "mle"]
    print("\nBayes risks, which theory puts in the order bayes < extended < plug-ins")
    for label, study in studies.items():
        name = label.translate(str.maketrans("\n", ",", "$\\")).replace(",n", ", n")
        risks = "  ".join(f"{rule} {study.estimate(rule).value:.4f}" for rule in order)
        steps = [("extended", "bayes"), ("plugin", "extended"), ("mle", "extended")]
        margin = min(np.divide(*study.difference(*step)) for step in steps)
        print(f"  {name:24}{risks}  (each step at least {margin:.1f} standard errors)")
    for place, rule in enumerate(order[1:]):
        value, se = np.transpose(
            [
                np.divide(study.difference(rule, "bayes"), study.estimate("bayes").value / 100)
                for study in studies.values()
            ]
        )
        ax.bar(np.arange(len(studies)) + (place - 1) / 4, value, 1 / 4, yerr=2 * se, label=rule)
    ax.set_xticks(range(len(studies)), studies, fontsize="small")
    ax.set(title="Bayes risk", ylabel="% above the Bayesian predictive")
    ax.legend()


def main():
    default = Path(__file__).parents[1] / "docs" / "figures"
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else default
    folder.mkdir(parents=True, exist_ok=True)
    figures = {
        name: plt.subplots(1, panels, figsize=(4 * panels, 3.3), layout="constrained")
        for name, panels in [("circle", 2), ("spike", 3), ("priors", 2)]
    }
    spikes, priors = figures["spike"][1], figures["priors"][1]
    circle(figures["circle"][1])
    plane_spike(spikes[0])
    larger_spike(5, [100, 200, 400, 800, 1600], 2**14, spikes[1])
    larger_spike(80, [320, 640, 1280, 2560], 2**12, spikes[2])
    stein(priors[0])
    bayes_risks(priors[1])
    for name, (figure, _) in figures.items():
        figure.savefig(folder / f"risk-{name}.png", dpi=80)
    print(f"\nThe figures are in {folder}")


if __name__ == "__main__":
    main()
