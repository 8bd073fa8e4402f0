//! SIMD, elementary and special functions, linear algebra, random numbers and threads.

pub mod cubics;
pub mod draws;
pub mod elementary;
pub mod random;
pub mod rational;
pub mod roots;
pub mod simd;
pub mod small;
pub mod sobol;
pub mod special;
pub mod threads;
pub mod triangle;
