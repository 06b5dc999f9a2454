//! Models go through the passes and the memory plan. The evaluator then stands in for the kernels,
//! and the results must be the reference's.

mod net;
mod passes;
mod run;
mod wide;
