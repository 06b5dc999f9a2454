//! The operators that are supported: what each has at each opset, and the rule that gives its tensor
//! expression.

mod along;
mod attention;
mod byte_rows;
mod control;
mod conv_transpose;
mod declarations;
mod dequantized;
mod einsum;
mod elementwise;
mod functions;
mod indexing;
mod integer_products;
mod movement;
mod normalize;
mod numbers;
mod ordering;
mod packed_weights;
mod products;
mod quantized;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod shapes;
mod windows;

use anyhow::Result;

use super::context::Context;
use super::importer::Named;
use super::operator::Operator;
use super::proto;
use declarations::GROUPS;

/// The most operands that one kernel joins, splits or combines. The time to compile it grows far
/// faster than their number.
const MAX_OPERANDS: usize = 64;

pub fn find(node: &proto::Node) -> Option<&'static Operator> {
    let is_in_domain = match node.operator.as_str() {
        "MatMulNBits" => node.domain == "com.microsoft",
        _ => proto::is_standard(&node.domain),
    };
    named(&node.operator).filter(|_| is_in_domain)
}

pub fn named(wanted: &str) -> Option<&'static Operator> {
    let mut operators = GROUPS.iter().flat_map(|(_, operators)| *operators);
    operators.find(|operator| operator.names.split(' ').any(|name| name == wanted))
}

/// In Markdown, as `docs/onnx.md` has it.
pub fn table() -> String {
    let row = |(group, operators): &(&str, &[Operator])| {
        let names: Vec<&str> = operators.iter().flat_map(|each| each.names.split(' ')).collect();
        format!("| {group} | {} |\n", names.join(", "))
    };
    format!("| group | operators |\n| --- | --- |\n{}", GROUPS.iter().map(row).collect::<String>())
}

impl Context<'_, '_> {
    /// The one output of a node of another operator.
    pub fn call(
        &mut self,
        operator: &str,
        inputs: &[Named],
        attributes: Vec<proto::Attribute>,
    ) -> Result<Named> {
        self.part((operator, attributes), inputs, named(operator).expect("it is supported").rule)
    }
}

#[cfg(test)]
#[test]
fn the_manual_lists_these_operators() {
    assert!(
        include_str!("../../../../../docs/onnx.md").contains(&table()),
        "paste in 'hopt info --operators'"
    );
}
