//! The races on one shape: the paper's steps, and the ways that operands can be given.

use anyhow::Result;
use hopt_passes::ir::Scalar;

use super::generated::Recipe;
use super::operands::Operands;
use super::race::{Kind, Race};
use super::report::Report;
use super::shape::Shape;
use super::{Bench, compilers};
use crate::codegen::pipeline::Own::{self, Auto, Blis, Copy, Hopt, Scalrep, Unroll, Vect};

pub const SHAPE: Shape = Shape::new(2088, 2048, 2048);

const FIRST_TILES: &str = "M_C = 64, K_C = 256, M_R = 4, N_R = 8, K_U = 4";
const FOUR_PASSES: &[Own] = &[Hopt, Vect, Copy, Unroll, Scalrep];

const fn step(
    name: &'static str,
    attributes: &'static str,
    passes: &'static [Own],
) -> Recipe<'static> {
    Recipe { name, attributes, passes, ..Recipe::FASTEST }
}

const F64_STEPS: &[Recipe<'_>] = &[
    step("naive", "", &[Hopt]),
    step("tiled", FIRST_TILES, &[Hopt]),
    step("packed", FIRST_TILES, &[Hopt, Copy]),
    step("unrolled", FIRST_TILES, &[Hopt, Copy, Unroll, Scalrep]),
    step("vectorized", FIRST_TILES, FOUR_PASSES),
    step("tuned as in the paper", "M_C = 180, K_C = 480, M_R = 3, N_R = 16, K_U = 4", FOUR_PASSES),
];

const F32_STEPS: &[Recipe<'_>] = &[step(
    "tuned as in the paper",
    "M_C = 348, K_C = 512, M_R = 3, N_R = 32, K_U = 4",
    FOUR_PASSES,
)];

const LAST_STEPS: &[Recipe<'_>] = &[
    step("tuned by the planner", "K_U = 4", FOUR_PASSES),
    step("BLIS kernel", "", &[Auto, Hopt, Blis]),
    step("-hopt-all", "", &[Own::All]),
];

/// The table of Bondhugula's paper.
pub fn steps(bench: &Bench<'_>, shape: Shape, elements: &[Scalar]) -> Result<Report> {
    let mut report = Report::new(bench);
    for &element in elements {
        let operands = Operands::new(element, shape, [false; 2])?;
        let first = if element == Scalar::F64 { F64_STEPS } else { F32_STEPS };
        let has_blis = bench.machine().isa.blis_tile(element).is_some();
        let recipes = first
            .iter()
            .chain(LAST_STEPS)
            .filter(|recipe| has_blis || !recipe.passes.contains(&Blis));
        let mut contenders: Vec<_> =
            recipes.map(|recipe| recipe.contender(bench, &operands)).collect::<Result<_>>()?;
        if element == Scalar::F64 {
            contenders.extend(compilers::contenders(bench, &operands)?);
        }
        contenders.extend(bench.peers.contenders(&operands));
        report.add(bench, "paper", &Race { title: format!("{shape} {element}"), contenders })?;
    }
    Ok(report)
}

/// Dynamic sizes, transposed operands and sizes that divide no tile, against the static kernel.
pub fn layouts(bench: &Bench<'_>, shape: Shape, elements: &[Scalar]) -> Result<Report> {
    let mut report = Report::new(bench);
    let nearby = Shape::new((shape.m - 1).max(1), shape.n + 5, (shape.k - 9).max(1));
    let nearby_name = nearby.to_string();
    let variants = [
        ("static", shape, [false, false]),
        ("dynamic", shape, [false, false]),
        ("A transposed", shape, [true, false]),
        ("B transposed", shape, [false, true]),
        ("both transposed", shape, [true, true]),
        (&nearby_name, nearby, [false, false]),
    ];
    for &element in elements {
        let operands = variants
            .iter()
            .map(|(_, shape, transposed)| Operands::new(element, *shape, *transposed));
        let operands: Vec<Operands> = operands.collect::<Result<_>>()?;
        let enter = |((name, ..), operands): (&(&str, _, _), _)| {
            Recipe { name, is_dynamic: *name == "dynamic", ..Recipe::FASTEST }
                .contender(bench, operands)
        };
        let mut contenders: Vec<_> =
            variants.iter().zip(&operands).map(enter).collect::<Result<_>>()?;
        contenders[0].kind = Kind::Baseline;
        report.add(bench, "layouts", &Race { title: format!("{shape} {element}"), contenders })?;
    }
    Ok(report)
}
