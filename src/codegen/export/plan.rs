//! Exports a plan of calls, for a CPU or a GPU: one function that finds its own workspace, and one
//! that is given it.

use hopt_graph::plan::Plan;

use super::interface::{Function, Interface};
use super::signature::{Parameter, Returns, Signature};

/// What a header says of a plan, beyond what the plan itself does.
pub struct Declaration {
    pub symbol: String,
    pub summary: Vec<String>,
    /// One for each port, and then any others.
    pub parameters: Vec<Parameter>,
    pub workspace_bytes: i64,
    /// What kind of memory the workspace is.
    pub workspace: &'static str,
}

impl Declaration {
    pub fn of<R>(
        plan: &Plan<R>,
        symbol: &str,
        mut summary: Vec<String>,
        workspace: &'static str,
    ) -> Self {
        let checks = plan.checks.iter().zip(1..);
        summary
            .extend(checks.map(|(message, status)| format!("It returns {status} if, {message}.")));
        let parameters = plan.ports.iter().map(|port| {
            Parameter::of_port(port)
                .saying(format!("'{}', {}{:?}", port.name, port.kind, port.shape))
        });
        let (symbol, parameters) = (symbol.into(), parameters.collect());
        Declaration {
            symbol,
            summary,
            parameters,
            workspace_bytes: plan.workspace_bytes,
            workspace,
        }
    }

    /// Returns the two functions, which are still to be defined. The second takes the workspace first.
    pub fn add_to(self, interface: &mut Interface) -> [Function; 2] {
        let Declaration { symbol, summary, parameters, .. } = self;
        let size = format!("{}_WORKSPACE_BYTES", symbol.to_uppercase());
        let workspace = Parameter::pointer("workspace", "void", true);
        let workspace = workspace.saying(format!("{size} bytes {}", self.workspace));
        let bare = parameters.iter().map(|each| Parameter { remark: None, ..each.clone() });
        let in_workspace = Function::new(
            format!("{symbol}_in_workspace"),
            vec!["The same, in memory that the caller provides.".into()],
            Signature {
                parameters: [workspace].into_iter().chain(bare).collect(),
                returns: Returns::Status,
            },
        );
        let run =
            Function::new(symbol, summary, Signature { parameters, returns: Returns::Status });
        interface.sizes.push((size, self.workspace_bytes));
        interface.functions.extend([run.clone(), in_workspace.clone()]);
        [run, in_workspace]
    }
}
