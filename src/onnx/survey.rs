//! What `hopt info` says of a model.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use hopt_graph::onnx::{self, Bindings, proto};
use hopt_graph::passes::memory;
use hopt_graph::sizes::MAX_SIZE;

use super::blueprint::Described;
use super::wording::counted;

/// A port's type and shape, as the file states them.
fn declared(port: &proto::ValueInfo) -> String {
    let Some(ty) = port.ty.as_ref().and_then(|ty| ty.tensor.as_ref()) else {
        return "of no stated tensor type".into();
    };
    let kind = onnx::kind(ty.element.into())
        .map_or_else(|_| format!("type {}", ty.element), |it| it.to_string());
    kind + &ty.shape.as_ref().map_or("[...]".into(), ToString::to_string)
}

/// Each row is a heading and its text.
pub fn survey(path: &Path) -> Result<Vec<(&'static str, String)>> {
    let model = proto::read(path)?;
    let source = model.graph.as_ref().with_context(|| {
        format!("'{}' has no graph, so it is damaged or is not an ONNX model", path.display())
    })?;
    let mut rows = vec![(
        "model",
        format!("opset {}, {}", model.opset(), counted(source.nodes.len(), "node")),
    )];
    let has_default =
        |port: &&proto::ValueInfo| source.initializers.iter().any(|it| it.name == port.name);
    let inputs = Vec::from_iter(source.inputs.iter().filter(|port| !has_default(port)));
    rows.extend(inputs.iter().map(|port| ("input", format!("{}: {}", port.name, declared(port)))));
    let mut outputs = Vec::from_iter(
        source.outputs.iter().map(|port| format!("{}: {}", port.name, declared(port))),
    );

    // For each name, the numbers of the inputs and of the axes that have it.
    let mut dimensions = BTreeMap::<String, Vec<(usize, usize)>>::new();
    for (number, port) in inputs.iter().enumerate() {
        let shape = port.ty.iter().flat_map(|ty| &ty.tensor).flat_map(|ty| &ty.shape);
        for (axis, each) in
            shape.flat_map(|it| &it.dimensions).enumerate().filter(|(_, it)| it.fixed().is_none())
        {
            let name = if each.name().is_empty() {
                format!("{}:{axis}", port.name)
            } else {
                each.name().into()
            };
            dimensions.entry(name).or_default().push((number, axis));
        }
    }
    let unsupported = onnx::unsupported(&model);
    let imported = unsupported.is_empty().then(|| onnx::import(model, path, Bindings::default()));
    let graph = imported.as_ref().and_then(|outcome| outcome.as_ref().ok());
    if let Some(graph) = graph {
        let ports = memory::ports(graph).into_iter().filter(|port| port.is_written);
        outputs = ports.map(|port| format!("{}: {}", port.name, Described::new(&port))).collect();
    }
    rows.extend(outputs.into_iter().map(|text| ("output", text)));
    for (name, places) in dimensions {
        let sizes = graph.into_iter().flat_map(|graph| {
            places.iter().map(|(at, axis)| &graph[graph.inputs[*at]].shape[*axis])
        });
        let size = sizes.clone().next().filter(|first| sizes.clone().all(|it| it == *first));
        let implied = match size.map(|size| (size, size.range())) {
            Some((size, _))
                if size.axis().is_none_or(|it| !it.name.is_empty() && it.name != name)
                    && size.to_string() != name =>
            {
                format!("; it must be {size}")
            }
            Some((_, [least, most])) if most < MAX_SIZE => {
                format!("; it must be from {least} to {most}")
            }
            Some((_, [least @ (1..), _])) => format!("; it must be at least {least}"),
            _ => String::new(),
        };
        let axes =
            if places.len() == 1 { "1 axis".into() } else { format!("{} axes", places.len()) };
        rows.push(("dimension", format!("{name}: on {axes}{implied}")));
    }
    rows.extend(
        unsupported
            .into_iter()
            .map(|(name, nodes)| ("unsupported", format!("{name}: {}", counted(nodes, "node")))),
    );
    match imported {
        Some(Ok(_)) => rows.push(("unsupported", "nothing".into())),
        Some(Err(error)) => {
            rows.extend(format!("{error:#}").lines().map(|line| ("refused", line.trim().into())))
        }
        None => {}
    }
    Ok(rows)
}
