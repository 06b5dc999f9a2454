//! Rewords what MLIR says of a dialect that it does not know.
//!
//! Its own advice is a flag of `mlir-opt`, which would not help a command that has to compile the op.

use super::Source;
use crate::diagnostic::Failed;

/// Front ends' dialects, and how each is lowered to what hopt takes.
const FRONT_ENDS: &[(&[&str], &str)] = &[
    (&["torch", "torch_c", "tm_tensor"], "have torch-mlir emit linalg on tensors"),
    (&["stablehlo", "mhlo", "chlo", "vhlo"], "lower it with StableHLO's legalization to linalg"),
    (
        &["util", "flow", "hal", "stream", "iree_linalg_ext"],
        "export the module before IREE imports it",
    ),
    (&["onnx", "krnl"], "give 'hopt run' or 'hopt build' the .onnx file itself"),
];

/// MLIR has several ways to say it. The one for an op in the generic form leaves the name to the `line`.
fn dialect<'a>(message: &'a str, line: &'a str) -> Option<&'a str> {
    let after =
        |text: &'a str, start: &str| text.split_once(start)?.1.split(['\'', '"', '.']).next();
    let mut named = ["Dialect `", "dialect '", "#\"", "!\""].into_iter();
    named.find_map(|start| after(message, start)).or_else(|| after(line, "\""))
}

/// `line` is the one that the message points at.
pub fn plain(message: &str, line: &str) -> String {
    if !["-allow-unregistered-dialect", "' not found for custom op"]
        .iter()
        .any(|it| message.contains(it))
    {
        return message.into();
    }
    let Some(dialect) = dialect(message, line) else {
        return "hopt does not know the dialect of this op".into();
    };
    let advice = FRONT_ENDS.iter().find(|(dialects, _)| dialects.contains(&dialect));
    let advice = advice.map(|(_, advice)| format!("; {advice}")).unwrap_or_default();
    format!("hopt does not know the dialect '{dialect}'{advice}")
}

pub fn reword(mut failed: Failed, source: &Source) -> Failed {
    for error in &mut failed.0 {
        let line =
            error.position.as_ref().and_then(|it| source.text.lines().nth(it.line.checked_sub(1)?));
        let message = plain(&error.message, line.unwrap_or_default());
        if message != error.message {
            (error.message, error.notes) = (message, Vec::new());
        }
    }
    failed
}
