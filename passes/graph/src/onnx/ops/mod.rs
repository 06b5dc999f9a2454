//! The operators that are supported: what each has at each opset, and the rule that gives its tensor
//! expression.

mod along;
mod attention;
mod control;
mod conv_transpose;
mod declarations;
mod einsum;
mod elementwise;
mod functions;
mod indexing;
mod movement;
mod normalize;
mod numbers;
mod ordering;
mod products;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod shapes;
mod windows;

use anyhow::{Result, ensure};

use super::context::Context;
use super::proto;
use super::signature::{self, Part};
use declarations::GROUPS;

/// The most operands that one kernel joins, splits or combines. The time to compile it grows far
/// faster than their number.
const MAX_OPERANDS: usize = 64;

pub type Rule = fn(&mut Context<'_, '_>) -> Result<()>;

/// Operators that are declared alike.
pub struct Operator {
    /// With spaces between them.
    names: &'static str,
    /// The first opset that has them or, if that is later, at which they have today's meaning.
    since: i64,
    pub rule: Rule,
    parts: &'static [Part],
}

const fn operator(names: &'static str, since: i64, rule: Rule, parts: &'static [Part]) -> Operator {
    Operator { names, since, rule, parts }
}

impl Operator {
    pub fn check(&self, node: &proto::Node, opset: i64) -> Result<()> {
        let since = self.since;
        ensure!(
            opset >= since,
            "it is supported from opset {since} on, and the model has opset {opset}"
        );
        signature::check(node, self.parts, opset)
    }
}

pub fn find(node: &proto::Node) -> Option<&'static Operator> {
    named(&node.operator).filter(|_| proto::is_standard(&node.domain))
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

#[cfg(test)]
#[test]
fn the_manual_lists_these_operators() {
    assert!(
        include_str!("../../../../../docs/onnx.md").contains(&table()),
        "paste in 'hopt info --operators'"
    );
}
