//! The table of GPUs: what a kernel may ask of each, and how fast it is.

/// The threads that run one instruction together.
pub const WARP: i64 = 32;
/// The registers of one multiprocessor, and the most that one thread may have.
pub const REGISTERS: i64 = 1 << 16;
pub const MAX_THREAD_REGISTERS: i64 = 255;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Platform {
    /// With NVIDIA's compute capability, as 90 for 9.0.
    Cuda(u32),
    OpenCl,
}

/// What one block may have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub threads: i64,
    pub shared_bytes: i64,
    pub arguments: usize,
}

/// Rates are for each multiprocessor and cycle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gpu {
    pub platform: Platform,
    /// The compute capability whose instructions its code may use. OpenCL has 0.
    pub instruction_set: u32,
    /// The card that the rates are those of.
    pub card: &'static str,
    pub limits: Limits,
    pub processors: i64,
    pub resident_threads: i64,
    pub memory_bytes: f64,
    pub f32_multiplies: f64,
    pub f64_multiplies: f64,
    /// Of 16-bit floats, with sums in `f32`.
    pub tensor_multiplies: f64,
}

const fn nvidia(
    capability: u32,
    card: &'static str,
    [processors, resident_threads, shared_kib]: [i64; 3],
    [memory_bytes, f32_multiplies, f64_multiplies, tensor_multiplies]: [f64; 4],
) -> Gpu {
    Gpu {
        platform: Platform::Cuda(capability),
        instruction_set: capability,
        card,
        limits: Limits { threads: 1024, shared_bytes: shared_kib << 10, arguments: 512 },
        processors,
        resident_threads,
        memory_bytes,
        f32_multiplies,
        f64_multiplies,
        tensor_multiplies,
    }
}

/// Every later GPU runs its code, and has at least its shared memory.
const SM_86: Gpu = nvidia(86, "RTX 3090", [82, 1536, 99], [6.0, 128.0, 2.0, 256.0]);

impl Gpu {
    pub const TABLE: [Gpu; 5] = [
        nvidia(75, "T4", [40, 1024, 64], [4.5, 64.0, 2.0, 512.0]),
        nvidia(80, "A100", [108, 2048, 163], [9.0, 64.0, 32.0, 1024.0]),
        SM_86,
        nvidia(89, "RTX 4090", [128, 1536, 99], [2.8, 128.0, 2.0, 256.0]),
        nvidia(90, "H100", [132, 2048, 227], [11.5, 128.0, 64.0, 2048.0]),
    ];

    /// `None` for one that is older than any in the table.
    pub fn cuda(capability: u32) -> Option<Gpu> {
        let platform = Platform::Cuda(capability);
        let listed = Gpu::TABLE.into_iter().find(|gpu| gpu.platform == platform);
        listed.or((capability > SM_86.instruction_set).then_some(Gpu { platform, ..SM_86 }))
    }

    /// OpenCL tells nothing of a device's rates, so it is planned for as a common card is.
    pub fn opencl(limits: Limits) -> Gpu {
        Gpu { platform: Platform::OpenCl, instruction_set: 0, card: "OpenCL", limits, ..SM_86 }
    }

    /// What `--gpu` and tuning logs call it.
    pub fn name(&self) -> String {
        match self.platform {
            Platform::Cuda(capability) => format!("sm_{capability}"),
            Platform::OpenCl => "opencl".into(),
        }
    }

    /// Whether a copy to shared memory can run while its thread computes.
    pub fn has_async_copies(&self) -> bool {
        self.instruction_set >= 80
    }
}
