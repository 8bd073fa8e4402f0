"""Four predictions side by side, for two sets of textbook counts and a sample near a circle."""

import numpy as np

import curvexp as cx


def predictions(model, data, **options):
    post = model.posterior(data, **options)
    print(post, end="\n\n")
    return {
        "MLE plug-in": model.mle(data, **options).plugin(),
        "plug-in": post.plugin(),
        "extended plug-in": post.extended_plugin(),
        "Bayesian predictive": post.predictive(),
    }


def show(densities, labels, points):
    print(f"{'':<22}" + "".join(f"{label:>14}" for label in labels))
    for name, density in densities.items():
        print(f"{name:<22}" + "".join(f"{value:>14.8f}" for value in density.pdf(points)))
    print()


print("Genetic linkage (Rao): the chance of each class of offspring\n")
linkage = cx.CurvedFamily(
    cx.families.Categorical(4),
    lambda u: {"p": np.array([2 + u, 1 - u, 1 - u, u]) / 4},
    params={"u": (0, 1)},
)
classes = [0, 1, 2, 3]
show(predictions(linkage, classes, weights=[125, 18, 20, 34]), ["AB", "Ab", "aB", "ab"], classes)


def blood_groups(alleles):
    a, b, o = alleles
    return {"p": [a**2 + 2 * a * o, b**2 + 2 * b * o, 2 * a * b, o**2]}


print("ABO blood groups: the chance of each group, from the frequencies of three alleles\n")
abo = cx.CurvedFamily(cx.families.Categorical(4), blood_groups, params={"alleles": cx.Simplex(3)})
show(predictions(abo, classes, weights=[186, 38, 13, 284]), ["A", "B", "AB", "O"], classes)

print("Fisher's circle: the density of a new point, from five whose mean is on the unit circle\n")
circle = cx.FisherCircle()
points = [(0.8, 0.6), (0, 0), (-1, 0), (-2, -2)]
show(predictions(circle, circle.sample(0.6, 5, rng=1)), map(str, points), points)
