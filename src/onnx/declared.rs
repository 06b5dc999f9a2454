//! The inputs and the outputs of a model, as its file states them.

use hopt_graph::onnx::{self, proto};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Declared {
    pub name: String,
    /// As a `Kind` is shown.
    pub kind: Option<String>,
    /// The size of each axis, or else its name, which may be empty.
    pub shape: Option<Vec<Result<i64, String>>>,
}

impl Declared {
    fn new(port: &proto::ValueInfo) -> Declared {
        let ty = port.ty.as_ref().and_then(|ty| ty.tensor.as_ref());
        let size = |it: &proto::Dimension| it.fixed().ok_or_else(|| it.name().into());
        let shape = ty.and_then(|ty| ty.shape.as_ref());
        Declared {
            name: port.name.clone(),
            kind: ty.and_then(|ty| onnx::kind(ty.element.into()).ok()).map(|it| it.to_string()),
            shape: shape.map(|shape| shape.dimensions.iter().map(size).collect()),
        }
    }

    /// The inputs that have no default, and each output once.
    pub fn ports(model: &proto::Model) -> [Vec<Declared>; 2] {
        let Some(graph) = &model.graph else { return Default::default() };
        let mut defaults = std::collections::HashSet::<&String>::new();
        defaults.extend(graph.initializers.iter().map(|tensor| &tensor.name));
        [(&graph.inputs, defaults), (&graph.outputs, Default::default())].map(
            |(ports, mut seen)| {
                ports.iter().filter(|port| seen.insert(&port.name)).map(Declared::new).collect()
            },
        )
    }
}
