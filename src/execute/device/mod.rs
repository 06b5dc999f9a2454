//! Runs plans on a GPU, through its driver.

mod callable;
#[allow(unsafe_code)]
mod driver;
#[allow(unsafe_code)]
mod session;

pub use callable::OnGpu;
pub use driver::{Device, Queue};
pub use session::{Arguments, Session};
