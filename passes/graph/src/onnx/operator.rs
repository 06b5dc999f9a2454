//! An operator's declaration, with the rule that reads its nodes.

use anyhow::{Result, ensure};

use super::context::Context;
use super::proto;
use super::signature::{self, Part};

/// Gives a node's operator, if that is supported. Rules read subgraphs, so the importer is handed this.
pub type Finder = fn(&proto::Node) -> Option<&'static Operator>;

pub type Rule = fn(&mut Context<'_, '_>) -> Result<()>;

/// Operators that are declared alike.
pub struct Operator {
    /// With spaces between them.
    pub names: &'static str,
    /// The first opset that has them or, if that is later, at which they have today's meaning.
    since: i64,
    pub rule: Rule,
    parts: &'static [Part],
}

pub const fn operator(
    names: &'static str,
    since: i64,
    rule: Rule,
    parts: &'static [Part],
) -> Operator {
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
