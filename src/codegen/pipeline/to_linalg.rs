//! Has upstream rewrite the ops on tensors that its bufferization does not know.

use super::{script, upstream};
use crate::diagnostic::Failed;
use crate::mlir::{Builder, Module, OpExt, raw};

const TOSA: &str = "func.func(tosa-to-scf,tosa-optional-decompositions,tosa-make-broadcastable,\
    tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith{include-apply-rescale}),tosa-to-tensor,\
    canonicalize";

/// Only the transform dialect offers this.
const LOWER_PACKS: &str = r#"
module attributes {transform.with_named_sequence} {
  transform.named_sequence @hopt_lower_packs(%root: !transform.any_op {transform.readonly}) {
    %packs = transform.structured.match ops{["linalg.pack"]} in %root
      : (!transform.any_op) -> !transform.op<"linalg.pack">
    %0:3 = transform.structured.lower_pack %packs {lowerPadLikeWithInsertSlice = false}
      : (!transform.op<"linalg.pack">) -> (!transform.op<"tensor.pad">,
          !transform.op<"tensor.expand_shape">, !transform.op<"linalg.transpose">)
    %unpacks = transform.structured.match ops{["linalg.unpack"]} in %root
      : (!transform.any_op) -> !transform.op<"linalg.unpack">
    %1:4 = transform.structured.lower_unpack %unpacks {lowerUnpadLikeWithExtractSlice = false}
      : (!transform.op<"linalg.unpack">) -> (!transform.op<"tensor.empty">,
          !transform.op<"linalg.transpose">, !transform.op<"tensor.collapse_shape">,
          !transform.op<"tensor.extract_slice">)
    transform.yield
  }
}"#;

pub fn run(module: &mut Module) -> Result<(), Failed> {
    let kinds = Vec::from_iter(module.root().descendants().into_iter().map(OpExt::kind));
    if kinds.iter().any(|kind| kind.starts_with("tosa.")) {
        upstream(module, TOSA)?;
    }
    if kinds.contains(&"linalg.pack") || kinds.contains(&"linalg.unpack") {
        let text = Module::parse(LOWER_PACKS).expect("hopt's own script parses");
        let added = Builder::inside(module.root(), 0).insert(raw::duplicate(text.root()));
        upstream(module, &format!("{}{{entry-point=hopt_lower_packs}}", script::INTERPRETER))?;
        raw::erase(added);
    }
    Ok(())
}
