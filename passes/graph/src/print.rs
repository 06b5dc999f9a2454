//! A graph as text, and as Graphviz.

use crate::passes::fuse;
use crate::plan::{Area, Place};
use crate::{Graph, Node, ValueId, Work};

/// A name from a file, such that it cannot start a line of its own or steer a terminal.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

impl Graph {
    fn ty(&self, value: ValueId) -> String {
        one_line(&format!("{}{:?}", self[value].kind, self[value].shape))
    }

    fn describe(&self, value: ValueId) -> String {
        let place = match &self[value].place {
            Some(Place { area: Area::Workspace, offset }) => one_line(&format!(" at {offset}")),
            _ => String::new(),
        };
        format!("%{}: {}{place}", value.0, self.ty(value))
    }

    fn remarks(&self, node: &Node) -> String {
        let class = match node.work {
            Work::Formulas(_) => &format!("{:?}", fuse::class(node)).to_lowercase(),
            Work::Builtin(_) => "built in",
            Work::Move if node.is_view() => "view",
            Work::Move => "pieces",
            Work::Append(_) => "cache",
            Work::Branch(_) => "branch",
            Work::Repeat(_) => "loop",
        };
        let kernel = node.call.as_ref().map(|call| format!(", kernel {}", call.kernel));
        class.to_owned() + &kernel.unwrap_or_default()
    }

    pub fn text(&self) -> String {
        let mut text: String = self
            .inputs
            .iter()
            .map(|input| {
                format!("input {}  # {}\n", self.describe(*input), one_line(&self[*input].name))
            })
            .collect();
        let operand = |value: &ValueId| {
            if self[*value].constant.is_some() { self.ty(*value) } else { format!("%{}", value.0) }
        };
        for node in &self.nodes {
            let outputs: Vec<String> =
                node.outputs.iter().map(|output| self.describe(*output)).collect();
            let inputs: Vec<String> = node.inputs.iter().map(operand).collect();
            text += &format!(
                "{} = {}({})  # {}; {}\n",
                outputs.join(", "),
                node.operator,
                inputs.join(", "),
                self.remarks(node),
                one_line(&node.name)
            );
            for inner in node.graphs() {
                text.extend(inner.text().lines().map(|line| format!("    {line}\n")));
            }
        }
        text.extend(
            self.outputs.iter().map(|(name, output)| {
                format!("output {}  # {}\n", operand(output), one_line(name))
            }),
        );
        text
    }

    pub fn graphviz(&self) -> String {
        let quoted = |lines: &[&str]| {
            let lines: Vec<String> = lines
                .iter()
                .map(|line| {
                    one_line(line).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
                })
                .collect();
            format!("\"{}\"", lines.join("\\n"))
        };
        let (mut text, mut sources) =
            ("digraph model {\n  node [shape=box];\n".to_owned(), vec![None; self.values.len()]);
        for (at, input) in self.inputs.iter().enumerate() {
            text +=
                &format!("  input{at} [shape=ellipse, label={}];\n", quoted(&[&self[*input].name]));
            sources[input.0] = Some(format!("input{at}"));
        }
        self.nodes.iter().enumerate().for_each(|(at, node)| {
            node.outputs.iter().for_each(|output| sources[output.0] = Some(format!("node{at}")))
        });
        let edge = |value: &ValueId, target: &str| {
            Some(format!(
                "  {} -> {target} [label={}];\n",
                sources[value.0].as_ref()?,
                quoted(&[&self.describe(*value)])
            ))
        };
        for (at, node) in self.nodes.iter().enumerate() {
            text += &format!(
                "  node{at} [label={}];\n",
                quoted(&[&node.operator, &node.name, &self.remarks(node)])
            );
            text.extend(node.inputs.iter().filter_map(|input| edge(input, &format!("node{at}"))));
        }
        for (at, (name, output)) in self.outputs.iter().enumerate() {
            text += &format!("  output{at} [shape=ellipse, label={}];\n", quoted(&[name]));
            text.extend(edge(output, &format!("output{at}")));
        }
        text + "}\n"
    }
}
