//! The library's enums, as the values of flags.

use clap::ValueEnum;
use clap::builder::PossibleValue;

use crate::bench::polybench;
use crate::bench::suite::Group;
use crate::codegen::llvm::Returned;
use crate::tune::Strategy;

impl ValueEnum for Strategy {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Model, Self::Random, Self::Grid]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let (name, help) = match self {
            Self::Model => {
                ("model", "Evolve candidates, and measure those predicted to be fastest")
            }
            Self::Random => ("random", "Set every knob at random"),
            Self::Grid => ("grid", "Go through all configurations in order"),
        };
        Some(PossibleValue::new(name).help(help))
    }
}

impl ValueEnum for Returned {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Void, Self::I32, Self::I64, Self::F32, Self::F64]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Void => PossibleValue::new("void").help("Nothing, or nothing that is printed"),
            Self::I32 => "i32".into(),
            Self::I64 => "i64".into(),
            Self::F32 => "f32".into(),
            Self::F64 => "f64".into(),
        })
    }
}

/// What `hopt bench --group` can name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BenchGroup {
    Products(Group),
    PolyBench,
}

impl ValueEnum for BenchGroup {
    fn value_variants<'a>() -> &'a [Self] {
        use BenchGroup::{PolyBench, Products};
        use Group::{Large, Layers, Skinny, Small};
        &[Products(Large), Products(Small), Products(Layers), Products(Skinny), PolyBench]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        let Self::Products(group) = self else {
            let help = "Plain loops, against clang, Polly and upstream's passes; it runs alone";
            return Some(PossibleValue::new(polybench::GROUP).help(help));
        };
        Some(PossibleValue::new(group.name()).help(match group {
            Group::Large => "Squares from 1000 to 4096",
            Group::Small => "Sizes from 100 to 500, and from 4 to 64",
            Group::Layers => "Transformer layers, and convolutions as products",
            Group::Skinny => "One or two sizes from 1 to 16",
        }))
    }
}
