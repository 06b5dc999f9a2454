//! The CPU features that a lowered module uses. Most code uses none of those that its CPU has.

use hopt_passes::machine::{Feature, Isa};

use super::{Module, OpExt, attribute, raw};

const FEATURES: &str = "hopt.features";

pub fn used(module: &Module) -> Vec<Feature> {
    let names = module.root().string(FEATURES).unwrap_or_default();
    names.split(',').filter_map(Feature::named).collect()
}

/// Adds those of `needed` to what the module has [`used`].
pub fn record(module: &Module, needed: Isa) {
    let names = Vec::from_iter(needed.with(&used(module)).extras().map(Feature::name));
    if !names.is_empty() {
        raw::set(module.root(), FEATURES, attribute::string(&names.join(",")));
    }
}
