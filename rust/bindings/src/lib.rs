//! The extension module `curvexp._core`. It converts, and computes nothing.
//!
//! Arrays cross as contiguous float64 of any shape, and results come back flat. Every call into the
//! core goes through [`host::compute`].

mod curved;
mod density;
mod function;
mod geometry;
mod host;
mod location;
mod model;
mod posterior;
mod prior;
mod projection;
mod regression;
mod risk;
mod special;
mod spike;
mod statistic;

use pyo3::prelude::*;

/// A small posterior makes hundreds of short-lived allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    host::install();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    curved::register(module)?;
    density::register(module)?;
    function::register(module)?;
    geometry::register(module)?;
    location::register(module)?;
    model::register(module)?;
    posterior::register(module)?;
    prior::register(module)?;
    projection::register(module)?;
    regression::register(module)?;
    risk::register(module)?;
    special::register(module)?;
    spike::register(module)?;
    statistic::register(module)
}
