//! The machine table: all that the planner and the passes know about CPUs.

use crate::ir::Scalar;

/// A vector instruction set. Code for one runs on every CPU that has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    Sse2,
    Avx2,
    Avx512,
    Neon,
}

impl Isa {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sse2 => "SSE2",
            Self::Avx2 => "AVX2",
            Self::Avx512 => "AVX-512",
            Self::Neon => "NEON",
        }
    }

    pub fn vector_bytes(self) -> i64 {
        match self {
            Self::Sse2 | Self::Neon => 16,
            Self::Avx2 => 32,
            Self::Avx512 => 64,
        }
    }

    pub fn registers(self) -> i64 {
        match self {
            Self::Sse2 | Self::Avx2 => 16,
            Self::Avx512 | Self::Neon => 32,
        }
    }

    /// Whether a masked access costs what a plain one does.
    pub fn has_mask_registers(self) -> bool {
        self == Self::Avx512
    }

    /// Whether a CPU with this set runs code for `other`.
    pub fn includes(self, other: Isa) -> bool {
        self == other
            || matches!(
                (self, other),
                (Self::Avx512, Self::Avx2 | Self::Sse2) | (Self::Avx2, Self::Sse2)
            )
    }

    /// LLVM's feature string. It turns off what only some CPUs with this set have.
    pub fn features(self) -> &'static str {
        match self {
            Self::Sse2 => "+sse2,-sse3,-popcnt,-bmi,-bmi2,-lzcnt,-movbe,-gfni",
            Self::Avx2 => {
                "+avx2,+fma,+f16c,+bmi,+bmi2,-avx512f,-avxvnni,-avxifma,-avxneconvert,\
                 -avxvnniint8,-avxvnniint16,-gfni,-sse4a"
            }
            Self::Avx512 => {
                "+avx2,+fma,+f16c,+bmi,+bmi2,+avx512f,+avx512vl,+avx512dq,+avx512bw,-avx512vbmi,\
                 -avx512vbmi2,-avx512vnni,-avx512ifma,-avx512bitalg,-avx512vpopcntdq,-avx512bf16,\
                 -avx512fp16,-avxvnni,-avxifma,-gfni,-sse4a"
            }
            Self::Neon => {
                "+neon,-sve,-bf16,-fullfp16,-dotprod,-i8mm,-sha3,-complxnum,-rdm,-lse,-rcpc,\
                 -jsconv,-fptoint,-flagm"
            }
        }
    }

    pub fn triple(self) -> &'static str {
        match self {
            Self::Neon => "aarch64-unknown-linux-gnu",
            _ => "x86_64-unknown-linux-gnu",
        }
    }

    /// The rows and columns of the tile that BLIS's micro-kernel keeps, with vectors along rows.
    pub fn blis_tile(self, element: Scalar) -> Option<[i64; 2]> {
        match (self, element) {
            (Self::Avx512, Scalar::F64) => Some([14, 16]),
            (Self::Avx512, Scalar::F32) => Some([12, 32]),
            (Self::Avx2, Scalar::F64) => Some([6, 8]),
            (Self::Avx2, Scalar::F32) => Some([6, 16]),
            (Self::Sse2, Scalar::F64) => Some([4, 4]),
            (Self::Sse2, Scalar::F32) => Some([4, 8]),
            _ => None,
        }
    }
}

pub const CACHE_LINE: i64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cache {
    pub bytes: i64,
    pub ways: i64,
    /// `None` on a CPU that nobody has measured.
    pub price: Option<Price>,
}

/// What only a measurement can tell of a cache. Both numbers are in hundredths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Price {
    /// The cycles for each line of a long stream that the next level has to supply.
    pub miss: i64,
    /// The share of its bytes that one core's data can count on.
    pub usable: i64,
}

impl Price {
    pub fn cycles(self) -> f64 {
        self.miss as f64 / 100.0
    }

    pub fn share(self) -> f64 {
        self.usable as f64 / 100.0
    }
}

/// For L1, L2 and L3. So their misses are served by L2, L3 and memory.
pub type Prices = [Price; 3];

const fn prices([l1, l2, l3]: [(i64, i64); 3]) -> Prices {
    const fn price((miss, usable): (i64, i64)) -> Price {
        Price { miss, usable }
    }
    [price(l1), price(l2), price(l3)]
}

const ZEN_3: Prices = prices([(200, 100), (280, 75), (1000, 60)]);
const SKYLAKE_SERVER: Prices = prices([(150, 100), (660, 75), (1500, 25)]);

/// The prices of every CPU that was measured.
pub const KNOWN_PRICES: [Prices; 2] = [ZEN_3, SKYLAKE_SERVER];

impl Cache {
    /// Addresses this far apart compete for one set.
    pub fn way_bytes(self) -> i64 {
        self.bytes / self.ways
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Machine {
    /// LLVM's name for the CPU.
    pub name: &'static str,
    pub isa: Isa,
    /// Cycles from one FMA to the next on the same accumulator.
    pub fma_latency: i64,
    /// Full-width FMAs that start in each cycle.
    pub fma_ports: i64,
    /// L1 data, L2 and L3.
    pub caches: [Cache; 3],
}

/// Caches are given as KiB and ways.
const fn cpu(name: &'static str, isa: Isa, fma: (i64, i64), caches: [(i64, i64); 3]) -> Machine {
    const fn cache((kib, ways): (i64, i64)) -> Cache {
        Cache { bytes: kib << 10, ways, price: None }
    }
    let caches = [cache(caches[0]), cache(caches[1]), cache(caches[2])];
    Machine { name, isa, fma_latency: fma.0, fma_ports: fma.1, caches }
}

/// The first row of each instruction set stands for the CPUs that are not listed.
pub const MACHINES: &[Machine] = &[
    cpu("x86-64", Isa::Sse2, (4, 1), [(32, 8), (256, 8), (8192, 16)]),
    cpu("x86-64-v2", Isa::Sse2, (4, 1), [(32, 8), (256, 8), (8192, 16)]),
    cpu("core2", Isa::Sse2, (3, 1), [(32, 8), (2048, 8), (2048, 8)]),
    cpu("nehalem", Isa::Sse2, (3, 1), [(32, 8), (256, 8), (8192, 16)]),
    cpu("sandybridge", Isa::Sse2, (3, 1), [(32, 8), (256, 8), (8192, 16)]),
    cpu("x86-64-v3", Isa::Avx2, (5, 2), [(32, 8), (256, 8), (8192, 16)]),
    cpu("haswell", Isa::Avx2, (5, 2), [(32, 8), (256, 8), (8192, 16)]),
    cpu("broadwell", Isa::Avx2, (5, 2), [(32, 8), (256, 8), (8192, 16)]),
    cpu("skylake", Isa::Avx2, (4, 2), [(32, 8), (256, 4), (8192, 16)]),
    cpu("alderlake", Isa::Avx2, (4, 2), [(48, 12), (1280, 10), (24576, 12)]),
    cpu("raptorlake", Isa::Avx2, (4, 2), [(48, 12), (2048, 16), (30720, 12)]),
    cpu("znver1", Isa::Avx2, (5, 1), [(32, 8), (512, 8), (8192, 16)]),
    cpu("znver2", Isa::Avx2, (5, 2), [(32, 8), (512, 8), (16384, 16)]),
    cpu("znver3", Isa::Avx2, (4, 2), [(32, 8), (512, 8), (32768, 16)]).with(ZEN_3),
    cpu("x86-64-v4", Isa::Avx512, (4, 2), [(32, 8), (1024, 16), (28160, 11)]),
    cpu("skylake-avx512", Isa::Avx512, (4, 2), [(32, 8), (1024, 16), (28160, 11)])
        .with(SKYLAKE_SERVER),
    cpu("cascadelake", Isa::Avx512, (4, 2), [(32, 8), (1024, 16), (36608, 11)]),
    cpu("cooperlake", Isa::Avx512, (4, 2), [(32, 8), (1024, 16), (33792, 11)]),
    cpu("icelake-client", Isa::Avx512, (4, 1), [(48, 12), (512, 8), (8192, 16)]),
    cpu("tigerlake", Isa::Avx512, (4, 1), [(48, 12), (1280, 20), (12288, 12)]),
    cpu("icelake-server", Isa::Avx512, (4, 2), [(48, 12), (1280, 20), (49152, 12)]),
    cpu("sapphirerapids", Isa::Avx512, (4, 2), [(48, 12), (2048, 16), (61440, 15)]),
    cpu("emeraldrapids", Isa::Avx512, (4, 2), [(48, 12), (2048, 16), (163840, 20)]),
    cpu("graniterapids", Isa::Avx512, (4, 2), [(48, 12), (2048, 16), (147456, 16)]),
    cpu("znver4", Isa::Avx512, (4, 1), [(32, 8), (1024, 8), (32768, 16)]),
    cpu("znver5", Isa::Avx512, (4, 2), [(48, 12), (1024, 16), (32768, 16)]),
    cpu("cortex-a72", Isa::Neon, (7, 1), [(32, 2), (1024, 16), (1024, 16)]),
    cpu("cortex-a76", Isa::Neon, (4, 2), [(64, 4), (512, 8), (2048, 16)]),
    cpu("neoverse-n1", Isa::Neon, (4, 2), [(64, 4), (1024, 8), (32768, 16)]),
    cpu("neoverse-v1", Isa::Neon, (4, 4), [(64, 4), (1024, 8), (32768, 16)]),
    cpu("neoverse-v2", Isa::Neon, (4, 4), [(64, 4), (1024, 8), (32768, 16)]),
    cpu("apple-m1", Isa::Neon, (4, 4), [(128, 8), (3072, 12), (8192, 16)]),
];

impl Machine {
    #[doc(hidden)]
    pub const fn with(mut self, [l1, l2, l3]: Prices) -> Machine {
        self.caches[0].price = Some(l1);
        self.caches[1].price = Some(l2);
        self.caches[2].price = Some(l3);
        self
    }

    /// `None` if it was not measured.
    #[doc(hidden)]
    pub fn prices(&self) -> Option<Prices> {
        let [l1, l2, l3] = self.caches.map(|cache| cache.price);
        Some([l1?, l2?, l3?])
    }

    pub fn named(name: &str) -> Option<Machine> {
        MACHINES.iter().copied().find(|machine| machine.name == name)
    }

    /// The row for a CPU that reports this name and instruction set. A hypervisor may hide a set
    /// that the name implies.
    pub fn closest(name: &str, isa: Isa) -> Machine {
        let mut rows = MACHINES.iter().filter(|machine| machine.isa == isa);
        let row = rows.clone().find(|machine| machine.name == name).or(rows.next());
        *row.expect("each instruction set has a row")
    }

    pub fn lanes(&self, element: Scalar) -> i64 {
        self.isa.vector_bytes() / element.bytes()
    }
}
