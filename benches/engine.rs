//! The general engine on N(mu, mu^2): a tape, a posterior, a batch and a predictive density.

use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, criterion_group, criterion_main};
use curvexp_core::curved::Curved;
use curvexp_core::expression::{Columns, Function};
use curvexp_core::families::{Compiled, Normal};
use curvexp_core::interface::{Data, Estimate, Model, Options, Prediction, Prior};
use curvexp_core::space::{Domain, Space};

fn model() -> Arc<Curved> {
    let family = Compiled::new(Arc::new(Normal::new(1, None, None).unwrap()));
    let space = Space::new(vec![Domain::Interval(0.0, f64::INFINITY)], vec!["mu".into()]).unwrap();
    let embedding = Function::build(1, |_, u| Ok(vec![u[0], u[0].square()])).unwrap();
    Arc::new(
        Curved::new(family, space, &embedding, &[("mean".into(), 1), ("var".into(), 1)]).unwrap(),
    )
}

fn engine(criterion: &mut Criterion) {
    let (model, options) = (model(), Options::default());
    let mut values = vec![0.0; 100_000];
    model.density(&[2.0], &[]).unwrap().sample(0, &mut values).unwrap();
    let data = Data { sets: 10_000, rows: 10, values: &values, weights: None, given: &[] };
    let statistics = Arc::new(model.summarize_all(data).unwrap().0);
    let bayes = model.clone().with_prior(&Prior::Default).unwrap();
    let posterior = || bayes.clone().posterior(statistics.get(0).unwrap(), &options).unwrap();
    let predictive = posterior().density(Prediction::Bayes, &[]).unwrap();
    let (tape, mut out) = (model.compiled.log_density().unwrap(), vec![0.0; 20_000]);

    criterion.bench_function("tape, 2e4 points", |bencher| {
        bencher.iter(|| {
            tape.columns_into(
                Columns::by_item(black_box(&values[..20_000]), 1),
                &[2.0, 4.0],
                &mut out,
            )
        });
    });
    criterion.bench_function("statistics, 1e4 sets", |bencher| {
        bencher.iter(|| model.summarize_all(black_box(data)))
    });
    criterion.bench_function("mean of eta", |bencher| {
        bencher.iter(|| posterior().estimate(Estimate::EtaMean))
    });
    criterion.bench_function("mean of eta, 1e4 sets", |bencher| {
        bencher.iter(|| {
            bayes
                .clone()
                .posteriors(statistics.clone(), &options)
                .unwrap()
                .estimate(Estimate::EtaMean, &mut out)
        });
    });
    criterion.bench_function("predictive, 2e4 points", |bencher| {
        bencher.iter(|| predictive.log_density(&values[..20_000], &mut out))
    });
}

criterion_group!(benches, engine);
criterion_main!(benches);
