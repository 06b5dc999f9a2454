//! How a model is called, whether it was compiled in this process or comes from a library.

use hopt_graph::onnx::MAX_RANK;

use super::blueprint::Described;

/// `hopt_tensor` of `runtime/model.h`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tensor {
    pub data: *mut u8,
    pub shape: [i64; MAX_RANK],
    pub capacity: i64,
}

impl Tensor {
    pub const EMPTY: Tensor =
        Tensor { data: std::ptr::null_mut(), shape: [0; MAX_RANK], capacity: 0 };

    pub fn new(data: *mut u8, sizes: &[i64]) -> Tensor {
        let shape = std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(0));
        Tensor { data, shape, capacity: 0 }
    }
}

/// A status other than 0, and what it means.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub status: i64,
    pub message: String,
}

impl Refusal {
    pub fn of(status: i64, message: impl FnOnce() -> String) -> Result<(), Refusal> {
        if status == 0 { Ok(()) } else { Err(Refusal { status, message: message() }) }
    }
}

/// Each list has one tensor for each port.
pub trait Engine: Send + Sync {
    /// The inputs, and the outputs.
    fn ports(&self) -> [&[Described]; 2];

    /// The most that a call uses.
    fn threads(&self) -> usize;

    /// Gives the outputs their shapes, and returns the bytes of the workspace. It reads no data.
    fn shapes(&self, inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<i64, Refusal>;

    /// # Safety
    ///
    /// Each tensor must have the memory that its shape, its capacity and its port's type call for.
    /// An output's may overlap no other, but for that of its own cache.
    unsafe fn run(
        &self,
        inputs: &[Tensor],
        outputs: &[Tensor],
        workspace: &mut [u8],
    ) -> Result<(), Refusal>;
}
