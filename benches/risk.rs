//! Times the draws of a risk simulation, and whole replicates on the circle and the spike.

use std::sync::Arc;

use criterion::{Criterion, criterion_group, criterion_main};
use curvexp_core::closed_form::FisherSphere;
use curvexp_core::closed_form::spike::SpikedCovariance;
use curvexp_core::interface::{Model, Prior};
use curvexp_core::numerics::draws::Draws;
use curvexp_core::numerics::random::stream;
use curvexp_core::numerics::sobol::Sobol;
use curvexp_core::risk::{Design, Rule, Truth, experiment};

const COUNT: usize = 1024;

fn draws(criterion: &mut Criterion) {
    let (points, mut out) = (Sobol::new(1, &mut stream(0, 0)), [0.0; COUNT]);
    for (name, axes) in [("random", 0), ("Sobol", 1)] {
        let start = || Draws::sobol(stream(0, 1), std::slice::from_ref(&points), axes, 0);
        criterion.bench_function(&format!("1024 normals, {name}"), |bencher| {
            bencher.iter(|| start().normals(&mut out))
        });
        criterion.bench_function(&format!("1024 chi-squares, {name}"), |bencher| {
            bencher.iter(|| start().chi_squares(9.0, &mut out))
        });
    }
}

fn replicates(criterion: &mut Criterion) {
    let mut time = |name: &str, model: Arc<dyn Model>, u: Vec<f64>, n: f64| {
        let rules = vec![Rule::Mle, Rule::Extended(0), Rule::Bayes(0)];
        let design = Design {
            truth: Truth::Fixed(u),
            n,
            given: vec![],
            rows: 1,
            replicates: 1 << 16,
            priors: vec![Prior::Default],
            rules,
        };
        let experiment = experiment(&model, design).unwrap();
        let (count, mut draws) = (experiment.block(), Draws::random(stream(0, 0)));
        let mut losses = vec![0.0; 3 * count];
        criterion.bench_function(&format!("{count} replicates, {name}"), |bencher| {
            bencher.iter(|| experiment.losses(&mut draws, count, &mut losses))
        });
    };
    time("circle", Arc::new(FisherSphere::circle(1.0).unwrap()), vec![0.0], 10.0);
    for dim in [5, 80] {
        let model = SpikedCovariance::new(dim, Some(1.0), Some(vec![0.0; dim])).unwrap();
        let u = [vec![2.0, 1.0], vec![0.0; dim - 1]].concat();
        time(&format!("spike in {dim} dimensions"), Arc::new(model), u, 4.0 * dim as f64);
    }
}

criterion_group!(benches, draws, replicates);
criterion_main!(benches);
