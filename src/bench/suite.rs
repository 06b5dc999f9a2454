//! The shapes that `hopt bench` runs by default, and the race on each.

use anyhow::Result;
use hopt_passes::ir::Scalar;

use super::Bench;
use super::generated::Recipe;
use super::operands::Operands;
use super::race::Race;
use super::report::Report;
use super::shape::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// Squares from 1000 to 4096.
    Large,
    /// Sizes from 100 to 500, and from 4 to 64.
    Small,
    /// Transformer layers, and convolutions as products.
    Layers,
    /// One or two sizes from 1 to 16.
    Skinny,
}

impl Group {
    pub const ALL: [Group; 4] = [Self::Large, Self::Small, Self::Layers, Self::Skinny];

    pub fn name(self) -> &'static str {
        ["large", "small", "layers", "skinny"][self as usize]
    }

    #[rustfmt::skip]
    pub fn shapes(self) -> [Shape; 8] {
        match self {
            Self::Large => [
                [1000, 1000, 1000], [1024, 1024, 1024], [1531, 1531, 1531], [2048, 2048, 2048],
                [2088, 2048, 2048], [2503, 2503, 2503], [3000, 3000, 3000], [4096, 4096, 4096],
            ],
            Self::Small => [
                [100, 100, 100], [256, 256, 256], [383, 211, 307], [500, 500, 500],
                [4, 4, 4], [13, 17, 19], [32, 32, 32], [64, 64, 64],
            ],
            Self::Layers => [
                [128, 768, 3072], [128, 3072, 768], [512, 768, 768], [512, 512, 64],
                [49, 512, 4608], [196, 256, 2304], [3136, 64, 576], [12544, 64, 147],
            ],
            Self::Skinny => [
                [1, 4096, 1024], [4096, 1, 1024], [16, 4096, 4096], [4096, 8, 1024],
                [4, 1000, 1000], [2000, 2000, 8], [8, 8, 50000], [16, 16, 10000],
            ],
        }
        .map(|[m, n, k]| Shape::new(m, n, k))
    }

    /// A shape of this group's kind. Sizes are spread evenly over their logarithms.
    pub fn random_shape(self, random: &mut fastrand::Rng) -> Shape {
        let kinds: &[[(i64, i64); 3]] = match self {
            Self::Large => &[[(1000, 3000); 3]],
            Self::Small => &[[(100, 500); 3], [(4, 64); 3]],
            Self::Layers => {
                &[[(32, 512), (256, 4096), (256, 4096)], [(500, 13000), (32, 256), (64, 1200)]]
            }
            Self::Skinny => &[
                [(1, 16), (500, 4096), (500, 4096)],
                [(500, 4096), (1, 16), (500, 4096)],
                [(500, 3000), (500, 3000), (1, 16)],
                [(1, 16), (1, 16), (2000, 100_000)],
            ],
        };
        let ranges = kinds[random.usize(..kinds.len())];
        let [m, n, k] = ranges.map(|(least, most)| {
            (least as f64 * (most as f64 / least as f64).powf(random.f64())).round() as i64
        });
        Shape::new(m, n, k)
    }
}

/// How the product is written, beside the plain way.
#[derive(Clone, Debug, Default)]
pub struct Variants {
    pub dynamic: bool,
    pub packed_once: bool,
    pub expression: bool,
    /// A row for each of these lists of attributes.
    pub attributes: Vec<String>,
    /// A built BLAS, to race against the baselines alone.
    pub blas: Option<std::path::PathBuf>,
}

pub fn run(
    bench: &Bench<'_>,
    shapes: &[(&'static str, Shape)],
    elements: &[Scalar],
    variants: &Variants,
) -> Result<Report> {
    let mut recipes = Vec::from_iter(variants.blas.is_none().then_some(Recipe::FASTEST));
    recipes.extend(variants.dynamic.then_some(Recipe {
        name: "dynamic",
        is_dynamic: true,
        ..Recipe::FASTEST
    }));
    recipes.extend(variants.packed_once.then_some(Recipe {
        name: "B packed once",
        has_weights: true,
        ..Recipe::FASTEST
    }));
    let expression = Recipe { name: "expression", is_expression: true, ..Recipe::FASTEST };
    recipes.extend(variants.expression.then_some(expression));
    recipes.extend((variants.expression && variants.dynamic).then_some(Recipe {
        name: "symbolic",
        is_dynamic: true,
        ..expression
    }));
    recipes.extend(variants.attributes.iter().map(|attributes| Recipe {
        name: attributes,
        attributes,
        ..Recipe::FASTEST
    }));
    let mut report = Report::new(bench);
    let cases: Vec<_> = shapes
        .iter()
        .flat_map(|shape| elements.iter().map(move |element| (*shape, *element)))
        .collect();
    for (at, ((group, shape), element)) in cases.iter().enumerate() {
        let operands = Operands::new(*element, *shape, [false; 2])?;
        let mut contenders: Vec<_> = recipes
            .iter()
            .map(|recipe| recipe.contender(bench, &operands))
            .collect::<Result<_>>()?;
        let peers = match variants.blas {
            Some(_) => bench.peers.plain_gemms(&operands),
            None => bench.peers.contenders(&operands),
        };
        if let Some(path) = &variants.blas {
            contenders.push(super::peers::built_blas(path, &operands)?);
        }
        contenders.extend(peers);
        let title = format!("[{}/{}] {shape} {element}", at + 1, cases.len());
        report.add(bench, group, &Race { title, contenders })?;
    }
    report.summarize();
    Ok(report)
}
