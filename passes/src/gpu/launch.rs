//! What a schedule for a GPU lowers to: kernels, each with its grid.

use super::Gpu;
use crate::Refusal;
use crate::ir::{
    Access, Affine, Block, BufferId, IntrinsicKind, Kernel, MatrixUnit, Stmt, Storage, Var, count,
};
use crate::te::{Dag, TensorId};

/// Panels start on a multiple of this, since their swizzle takes its pattern from the address.
pub const SHARED_ALIGNMENT: i64 = 1024;
const MAX_BLOCKS: i64 = (1 << 31) - 1;
const MAX_PRIVATE_BYTES: i64 = 8 << 10;
const MAX_UNROLLED_STATEMENTS: i64 = 1 << 16;

/// Launches that run one after another.
#[derive(Clone, Debug)]
pub struct Program {
    /// As the schedule has left it. Its inputs and outputs are those of the given one.
    pub dag: Dag,
    pub launches: Vec<Launch>,
}

impl Program {
    /// What it needs memory for: its inputs, its outputs, and then what one launch leaves for another.
    pub fn tensors(&self) -> Vec<TensorId> {
        let mut all = [self.dag.inputs(), self.dag.outputs()].concat();
        for id in self.launches.iter().flat_map(|launch| &launch.arguments) {
            all.extend((!all.contains(id)).then_some(*id));
        }
        all
    }
}

#[derive(Clone, Debug)]
pub struct Launch {
    /// The tensor that it writes.
    pub result: TensorId,
    /// A parallel loop over `block` around one over `thread`, around the program of one thread.
    pub kernel: Kernel,
    /// The tensor behind each of the kernel's parameters.
    pub arguments: Vec<TensorId>,
    pub block: Var,
    pub thread: Var,
    pub blocks: i64,
    pub threads: i64,
    /// How many blocks must fit one multiprocessor.
    pub resident_blocks: Option<i64>,
    /// The shared buffers that lie in panels; see [`super::Instruction::panel`].
    pub panelled: Vec<BufferId>,
}

fn unrolled_statements(block: &Block) -> i64 {
    let each = |stmt: &Stmt| match stmt {
        Stmt::For(inner) => {
            unrolled_statements(&inner.body).saturating_mul(inner.marks.unroll.unwrap_or(1))
        }
        _ => stmt.blocks().into_iter().map(unrolled_statements).fold(1, i64::saturating_add),
    };
    block.iter().map(each).fold(0, i64::saturating_add)
}

impl Launch {
    /// The program of one thread.
    pub fn body(&self) -> &Block {
        &self.kernel.get(self.thread).body
    }

    fn buffers(&self, storage: Storage) -> impl Iterator<Item = (BufferId, i64)> {
        let numbered = self.kernel.buffers.iter().enumerate();
        numbered
            .filter(move |(_, buffer)| buffer.storage == storage)
            .map(|(at, buffer)| (BufferId(at), buffer.bytes().unwrap_or(i64::MAX).min(1 << 48)))
    }

    /// Each shared buffer with the range of bytes that it takes.
    pub fn shared_layout(&self) -> Vec<(BufferId, std::ops::Range<i64>)> {
        let mut end = 0;
        let place = |(id, bytes): (BufferId, i64)| {
            let alignment = if self.panelled.contains(&id) { SHARED_ALIGNMENT } else { 16 };
            let start = crate::ceil_div(end, alignment) * alignment;
            end = start + bytes;
            (id, start..end)
        };
        self.buffers(Storage::Shared).map(place).collect()
    }

    pub fn shared_bytes(&self) -> i64 {
        self.shared_layout().last().map_or(0, |(_, bytes)| bytes.end)
    }

    pub fn private_bytes(&self) -> i64 {
        self.buffers(Storage::Private).map(|(_, bytes)| bytes).sum()
    }

    pub fn uses(&self, unit: MatrixUnit) -> bool {
        let is_its = |stmt: &Stmt| match stmt.as_intrinsic() {
            Some(IntrinsicKind::Multiply(multiply)) => multiply.unit == unit,
            _ => false,
        };
        count(&self.kernel.body, is_its) > 0
    }

    /// How many cells from the start of its buffer an access lies.
    pub(super) fn offset(&self, access: &Access) -> Affine {
        let shape = self.kernel.buffer(access.buffer).static_shape().unwrap_or_default();
        offset(&access.index, &shape)
    }

    pub(super) fn check(&self, gpu: &Gpu) -> Result<(), Refusal> {
        let limits = gpu.limits;
        let amounts = [
            ("the grid", self.blocks, "blocks", MAX_BLOCKS),
            ("a block", self.shared_bytes(), "bytes of shared memory", limits.shared_bytes),
            ("a thread", self.private_bytes(), "bytes of its own", MAX_PRIVATE_BYTES),
            ("a kernel", self.arguments.len() as i64, "arguments", limits.arguments as i64),
            ("a kernel", unrolled_statements(self.body()), "statements", MAX_UNROLLED_STATEMENTS),
            (
                "a multiprocessor",
                self.threads * self.resident_blocks.unwrap_or(0),
                "threads",
                gpu.resident_threads,
            ),
        ];
        amounts
            .into_iter()
            .try_for_each(|(owner, amount, what, limit)| within(gpu, owner, amount, what, limit))
    }
}

pub(super) fn within(
    gpu: &Gpu,
    owner: &str,
    amount: i64,
    what: &str,
    limit: i64,
) -> Result<(), Refusal> {
    if amount <= limit {
        return Ok(());
    }
    let name = gpu.name();
    Err(Refusal::Limit(format!(
        "{owner} would have {amount} {what}; the limit on {name} is {limit}"
    )))
}

/// How many cells from the start of a row-major buffer this index lies.
pub(super) fn offset(index: &[Affine], shape: &[i64]) -> Affine {
    index.iter().zip(shape).fold(Affine::default(), |offset, (index, size)| offset * *size + index)
}
