//! All of a compiled model but its kernels' code and its weights.

use std::collections::BTreeSet;

use hopt_graph::plan::{Plan, Port};
use hopt_graph::{Dim, Graph, Kernel, Kind};
use hopt_passes::machine::Feature;
use serde::{Deserialize, Serialize};

use super::program::Program;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Axis {
    /// Its size in terms of the model's dimensions, or nothing if that is fixed.
    pub name: String,
    /// Whether that is just one dimension.
    pub is_dimension: bool,
    pub least: i64,
    pub most: i64,
    pub typical: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Described {
    pub name: String,
    #[serde(with = "by_name")]
    pub kind: Kind,
    pub axes: Vec<Axis>,
    /// For a cache: the axis along which it grows, and its number on the other side.
    pub growth: Option<(usize, usize)>,
}

mod by_name {
    use hopt_graph::Kind;
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(kind: &Kind, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(kind)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Kind, D::Error> {
        Kind::named(&String::deserialize(input)?).ok_or_else(|| de::Error::custom("no such type"))
    }
}

impl Described {
    pub fn new(port: &Port<Dim>) -> Described {
        let axis = |size: &Dim| {
            let [least, most] = size.range().map(|end| end.clamp(0, hopt_passes::te::MAX_CELLS));
            let name = if size.fixed().is_some() { String::new() } else { size.to_string() };
            Axis { name, is_dimension: size.axis().is_some(), least, most, typical: size.typical() }
        };
        Described {
            name: port.name.clone(),
            kind: port.kind,
            axes: port.shape.iter().map(axis).collect(),
            growth: None,
        }
    }
}

/// Its type and its shape.
impl std::fmt::Display for Described {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let size = |axis: &Axis| {
            if axis.name.is_empty() { axis.least.to_string() } else { axis.name.clone() }
        };
        write!(out, "{}[{}]", self.kind, Vec::from_iter(self.axes.iter().map(size)).join(", "))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Blueprint {
    pub inputs: Vec<Described>,
    pub outputs: Vec<Described>,
    /// The numbers of the inputs whose values are compiled in.
    pub fixed: Vec<usize>,
    pub program: Program,
    /// Those of the kernels.
    pub symbols: Vec<String>,
    /// The names of the CPU's features that the kernels use.
    features: BTreeSet<String>,
    /// The text of each that is an expression, from which a profile counts its operations.
    pub expressions: Vec<Option<String>>,
    pub weight_bytes: i64,
}

impl Blueprint {
    pub fn features(&self) -> Vec<Feature> {
        self.features.iter().filter_map(|name| Feature::named(name)).collect()
    }

    pub fn new(graph: &Graph, plan: &Plan<super::kernels::Kernel, Dim>) -> Blueprint {
        let mut inputs = Vec::from_iter(plan.ports.iter().map(Described::new));
        let mut outputs = inputs.split_off(graph.inputs.len());
        for cache in &graph.caches {
            inputs[cache.input].growth = Some((cache.axis, cache.output));
            outputs[cache.output].growth = Some((cache.axis, cache.input));
        }
        let text = |(_, kernel, _): &(_, Kernel, _)| match kernel {
            Kernel::Expression(function) => Some(function.to_string()),
            Kernel::Builtin(_) => None,
        };
        Blueprint {
            fixed: (0..inputs.len())
                .filter(|at| graph.fixed.contains(&graph.inputs[*at]))
                .collect(),
            inputs,
            outputs,
            program: Program::new(plan, &graph.sizes, &graph.caches),
            features: plan.routines.iter().flat_map(|kernel| kernel.features.clone()).collect(),
            symbols: plan.routines.iter().map(|kernel| kernel.symbol.clone()).collect(),
            expressions: graph.kernels.iter().map(text).collect(),
            weight_bytes: plan.weight_bytes,
        }
    }
}
