//! Times the projection solver: on a few hundred atoms, from cold and warm starts, and on many.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use curvexp_core::numerics::random::{normal, stream};
use curvexp_core::projection::{Atoms, Solver, Target, tilt};

fn draws(count: usize) -> Vec<f64> {
    let mut rng = stream(0, 0);
    (0..count).map(|_| normal(&mut rng)).collect()
}

fn few_atoms(criterion: &mut Criterion) {
    let (h, mut work) = (draws(256 * 3), vec![0.0; 256]);
    let targets = [[0.3, -0.2, 0.1], [0.31, -0.19, 0.1]];
    for (name, is_warm) in [("cold", false), ("warm", true)] {
        let (mut solver, mut multipliers, mut turn) = (Solver::default(), [0.0; 3], 0);
        criterion.bench_function(&format!("256 atoms, 3 moments, {name}"), |bencher| {
            bencher.iter(|| {
                turn = 1 - turn;
                if !is_warm {
                    multipliers.fill(0.0);
                }
                let mean = &targets[turn];
                let mut atoms = Atoms::new(black_box(&h), None, mean, &mut work);
                solver.solve(&mut atoms, Target { lower: mean, upper: mean }, &mut multipliers)
            })
        });
    }
}

fn many_atoms(criterion: &mut Criterion) {
    for size in [5, 20] {
        let (h, mean, mut out) = (draws(1_000_000 * size), vec![0.2; size], vec![0.0; 1_000_000]);
        criterion.bench_function(&format!("1e6 atoms, {size} moments"), |bencher| {
            bencher.iter(|| tilt(&h, None, Target { lower: &mean, upper: &mean }, &mut out))
        });
    }
}

criterion_group!(benches, few_atoms, many_atoms);
criterion_main!(benches);
