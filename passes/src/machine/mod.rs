//! The machine table: all that the planner and the passes know about CPUs.

pub mod instruction;
mod isa;

use crate::ir::Scalar;
use Feature::{Avx512Bf16, Avx512Vnni, AvxVnni, Bf16, DotProd, I8mm};

pub use isa::{Feature, Isa, Vectors};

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
const fn cpu(
    name: &'static str,
    vectors: Vectors,
    fma: (i64, i64),
    caches: [(i64, i64); 3],
) -> Machine {
    const fn cache((kib, ways): (i64, i64)) -> Cache {
        Cache { bytes: kib << 10, ways, price: None }
    }
    let caches = [cache(caches[0]), cache(caches[1]), cache(caches[2])];
    Machine { name, isa: Isa::plain(vectors), fma_latency: fma.0, fma_ports: fma.1, caches }
}

/// The first row of each kind of vectors stands for the CPUs that are not listed.
pub const MACHINES: &[Machine] = &[
    cpu("x86-64", Vectors::Sse2, (4, 1), [(32, 8), (256, 8), (8192, 16)]),
    cpu("x86-64-v2", Vectors::Sse2, (4, 1), [(32, 8), (256, 8), (8192, 16)]),
    cpu("core2", Vectors::Sse2, (3, 1), [(32, 8), (2048, 8), (2048, 8)]),
    cpu("nehalem", Vectors::Sse2, (3, 1), [(32, 8), (256, 8), (8192, 16)]),
    cpu("sandybridge", Vectors::Sse2, (3, 1), [(32, 8), (256, 8), (8192, 16)]),
    cpu("x86-64-v3", Vectors::Avx2, (5, 2), [(32, 8), (256, 8), (8192, 16)]),
    cpu("haswell", Vectors::Avx2, (5, 2), [(32, 8), (256, 8), (8192, 16)]),
    cpu("broadwell", Vectors::Avx2, (5, 2), [(32, 8), (256, 8), (8192, 16)]),
    cpu("skylake", Vectors::Avx2, (4, 2), [(32, 8), (256, 4), (8192, 16)]),
    cpu("alderlake", Vectors::Avx2, (4, 2), [(48, 12), (1280, 10), (24576, 12)]).having(&[AvxVnni]),
    cpu("raptorlake", Vectors::Avx2, (4, 2), [(48, 12), (2048, 16), (30720, 12)])
        .having(&[AvxVnni]),
    cpu("znver1", Vectors::Avx2, (5, 1), [(32, 8), (512, 8), (8192, 16)]),
    cpu("znver2", Vectors::Avx2, (5, 2), [(32, 8), (512, 8), (16384, 16)]),
    cpu("znver3", Vectors::Avx2, (4, 2), [(32, 8), (512, 8), (32768, 16)]).with(ZEN_3),
    cpu("x86-64-v4", Vectors::Avx512, (4, 2), [(32, 8), (1024, 16), (28160, 11)]),
    cpu("skylake-avx512", Vectors::Avx512, (4, 2), [(32, 8), (1024, 16), (28160, 11)])
        .with(SKYLAKE_SERVER),
    cpu("cascadelake", Vectors::Avx512, (4, 2), [(32, 8), (1024, 16), (36608, 11)])
        .having(&[Avx512Vnni]),
    cpu("cooperlake", Vectors::Avx512, (4, 2), [(32, 8), (1024, 16), (33792, 11)])
        .having(&[Avx512Vnni, Avx512Bf16]),
    cpu("icelake-client", Vectors::Avx512, (4, 1), [(48, 12), (512, 8), (8192, 16)])
        .having(&[Avx512Vnni]),
    cpu("tigerlake", Vectors::Avx512, (4, 1), [(48, 12), (1280, 20), (12288, 12)])
        .having(&[Avx512Vnni]),
    cpu("icelake-server", Vectors::Avx512, (4, 2), [(48, 12), (1280, 20), (49152, 12)])
        .having(&[Avx512Vnni]),
    cpu("sapphirerapids", Vectors::Avx512, (4, 2), [(48, 12), (2048, 16), (61440, 15)])
        .having(&[AvxVnni, Avx512Vnni, Avx512Bf16]),
    cpu("emeraldrapids", Vectors::Avx512, (4, 2), [(48, 12), (2048, 16), (163840, 20)])
        .having(&[AvxVnni, Avx512Vnni, Avx512Bf16]),
    cpu("graniterapids", Vectors::Avx512, (4, 2), [(48, 12), (2048, 16), (147456, 16)])
        .having(&[AvxVnni, Avx512Vnni, Avx512Bf16]),
    cpu("znver4", Vectors::Avx512, (4, 1), [(32, 8), (1024, 8), (32768, 16)])
        .having(&[Avx512Vnni, Avx512Bf16]),
    cpu("znver5", Vectors::Avx512, (4, 2), [(48, 12), (1024, 16), (32768, 16)])
        .having(&[AvxVnni, Avx512Vnni, Avx512Bf16]),
    cpu("cortex-a72", Vectors::Neon, (7, 1), [(32, 2), (1024, 16), (1024, 16)]),
    cpu("cortex-a76", Vectors::Neon, (4, 2), [(64, 4), (512, 8), (2048, 16)]).having(&[DotProd]),
    cpu("neoverse-n1", Vectors::Neon, (4, 2), [(64, 4), (1024, 8), (32768, 16)]).having(&[DotProd]),
    cpu("neoverse-v1", Vectors::Neon, (4, 4), [(64, 4), (1024, 8), (32768, 16)])
        .having(&[DotProd, I8mm, Bf16]),
    cpu("neoverse-v2", Vectors::Neon, (4, 4), [(64, 4), (1024, 8), (32768, 16)])
        .having(&[DotProd, I8mm, Bf16]),
    cpu("apple-m1", Vectors::Neon, (4, 4), [(128, 8), (3072, 12), (8192, 16)]).having(&[DotProd]),
];

impl Machine {
    const fn having(mut self, features: &[Feature]) -> Machine {
        self.isa = self.isa.with(features);
        self
    }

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
    /// that the name implies, so the row takes the features given.
    pub fn closest(name: &str, isa: Isa) -> Machine {
        let mut rows = MACHINES.iter().filter(|machine| machine.isa.vectors == isa.vectors);
        let row = rows.clone().find(|machine| machine.name == name).or(rows.next());
        Machine { isa, ..*row.expect("each kind of vectors has a row") }
    }

    pub fn lanes(&self, element: Scalar) -> i64 {
        self.isa.vector_bytes() / element.bytes()
    }
}
