//! The mathematics of curvexp. Each module uses only those listed before it.

pub mod error;

pub mod numerics;

pub mod expression;
pub mod integration;

pub mod interface;
pub mod space;

pub mod families;
pub mod inference;

pub mod closed_form;
pub mod curved;

pub mod geometry;
pub mod projection;
pub mod risk;

pub use error::{Error, Result, cached};
