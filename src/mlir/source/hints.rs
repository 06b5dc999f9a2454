//! Rewords what MLIR says of a dialect that it does not know.
//!
//! Its own advice is a flag of `mlir-opt`, which would not help a command that has to compile the op.

/// Front ends' dialects, and how each is lowered to what hopt takes.
const FRONT_ENDS: &[(&[&str], &str)] = &[
    (&["torch", "torch_c", "tm_tensor"], "have torch-mlir emit linalg on tensors"),
    (&["stablehlo", "mhlo", "chlo", "vhlo"], "lower it with StableHLO's legalization to linalg"),
    (
        &["util", "flow", "hal", "stream", "iree_linalg_ext"],
        "export the module before IREE imports it",
    ),
    (&["onnx", "krnl"], "hopt run and hopt build take the .onnx file itself"),
];

/// The dialect that a message calls unknown. The parsers of text and of bytecode have several ways to.
pub fn unknown_dialect(message: &str) -> Option<&str> {
    let between = |before: &str, after: &[char]| message.split_once(before)?.1.split(after).next();
    let is_about_it = ["unregistered dialect", "unregistered-dialect", "' not found for custom op"]
        .iter()
        .any(|phrase| message.contains(phrase));
    is_about_it.then_some(())?;
    (between("Dialect `", &['\'']))
        .or_else(|| between("dialect '", &['\'']))
        .or_else(|| between("operation '", &['.', '\'']))
        .or_else(|| between("#\"", &['"']))
        .or_else(|| between("!\"", &['"']))
        .or_else(|| between("'", &['.', '\'']))
}

pub fn plain(message: &str) -> String {
    let Some(dialect) = unknown_dialect(message) else { return message.into() };
    let advice = FRONT_ENDS.iter().find(|(dialects, _)| dialects.contains(&dialect));
    let advice = advice.map(|(_, advice)| format!("; {advice}")).unwrap_or_default();
    format!("hopt does not know the dialect '{dialect}'{advice}")
}
