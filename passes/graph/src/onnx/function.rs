//! The body of a model's own function, as one call of it has it.

use super::proto::{Attribute, Function, Graph, Node, ValueInfo};

/// Functions and graphs may be nested so deep. A function that calls itself ends here.
pub const MAX_DEPTH: usize = 32;

/// Gives each attribute that refers to one of the call's its value, or drops it if there is none.
fn fill_in(nodes: &mut [Node], given: &[&Attribute]) {
    for node in nodes {
        node.attributes.retain_mut(|attribute| {
            if attribute.reference.is_empty() {
                attribute.graph.iter_mut().for_each(|graph| fill_in(&mut graph.nodes, given));
                return true;
            }
            let value = given.iter().find(|each| each.name == attribute.reference);
            let name = std::mem::take(&mut attribute.name);
            value.map(|value| *attribute = Attribute { name, ..(*value).clone() }).is_some()
        });
    }
}

/// Its inputs and outputs are the function's, and have no types.
pub fn body(function: &Function, call: &Node) -> Graph {
    let ports = |names: &[String]| {
        names.iter().map(|name| ValueInfo { name: name.clone(), ty: None }).collect()
    };
    let mut nodes = function.nodes.clone();
    fill_in(&mut nodes, &Vec::from_iter(call.attributes.iter().chain(&function.defaults)));
    let (inputs, outputs) = (ports(&function.inputs), ports(&function.outputs));
    Graph { nodes, inputs, outputs, ..Graph::default() }
}

/// Leaves out each use of the inputs that a call has left out.
pub fn leave_out(nodes: &mut [Node], names: &[String]) {
    for node in nodes {
        node.inputs.iter_mut().filter(|name| names.contains(name)).for_each(String::clear);
        for graph in node.attributes.iter_mut().flat_map(|attribute| &mut attribute.graph) {
            leave_out(&mut graph.nodes, names);
        }
    }
}
