"""Draw the README's picture: four predictions from five observations of N(mu, mu^2)."""

import sys

import matplotlib.pyplot as plt
import numpy as np

import curvexp as cx

model = cx.CurvedFamily(
    cx.families.Normal(), lambda mu: {"mean": mu, "var": mu**2}, params={"mu": (0, np.inf)}
)
x = [2.3, 3.3, -0.6, 0.8, 1.9]
post = model.posterior(x)
densities = {
    "MLE plug-in": model.mle(x).plugin(),
    "plug-in": post.plugin(),
    "extended plug-in": post.extended_plugin(),
    "Bayesian predictive": post.predictive(),
}

figure, (linear, tails) = plt.subplots(1, 2, figsize=(9, 2.9), layout="constrained")
y = np.linspace(-7, 12, 400)
for rank, (name, density) in enumerate(densities.items()):
    (line,) = linear.plot(y, density.pdf(y), label=name)
    linear.plot(density.interval(0.95), [-0.015 * (rank + 1)] * 2, color=line.get_color(), lw=2.5)
    tails.semilogy(y, density.pdf(y))
linear.plot(x, np.zeros(len(x)), "k|", label="data")
linear.set(title="Densities, over their 95% intervals", xlabel="new observation")
linear.legend(frameon=False, fontsize=8)
tails.set(title="Their tails", xlabel="new observation", ylim=(1e-6, 1))
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "four-densities.png", dpi=100)
