//! `hopt build --blas`: the GEMM routines of BLAS and CBLAS, on generated kernels.
//!
//! Their arguments are checked by the code in `runtime/gemm.mlir` and `runtime/xerbla.mlir`.

use anyhow::Result;

use super::Exported;
use super::interface::{Function, Interface};
use super::signature::{Parameter, Returns, Signature};
use crate::codegen;
use crate::codegen::pipeline::{self, Own, Step};
use crate::mlir::source::Source;

const XERBLA: &str = include_str!("../../../runtime/xerbla.mlir");
const GEMM: &str = include_str!("../../../runtime/gemm.mlir");

/// Each precision's letter, and its type in MLIR and in C.
const PRECISIONS: [(&str, &str, &str); 2] = [("s", "f32", "float"), ("d", "f64", "double")];

fn routines(letter: &str, real: &str) -> [Function; 2] {
    let parameter = |name: &str| {
        let ty = match name {
            "transa" | "transb" => "char",
            "alpha" | "beta" | "a" | "b" | "c" => real,
            _ => "int",
        };
        Parameter::pointer(name, ty, name == "c")
    };
    let parameters = "transa transb m n k alpha a lda b ldb beta c ldc".split(' ').map(parameter);
    let (fortran, c) = (format!("{letter}gemm_"), format!("cblas_{letter}gemm"));
    let summary =
        vec![format!("C = alpha op(A) op(B) + beta C, column-major. For {c}, include <cblas.h>.")];
    [
        Function {
            definition: fortran.clone(),
            symbol: fortran,
            summary,
            signature: Some(Signature {
                parameters: parameters.collect(),
                returns: Returns::Nothing,
            }),
        },
        // A prototype here would conflict with that of cblas.h, which has enumerations in it.
        Function { definition: c.clone(), symbol: c, summary: Vec::new(), signature: None },
    ]
}

pub fn export(options: &codegen::Options) -> Result<Exported> {
    let instance = |(letter, real, _): (&str, &str, &str)| {
        let named = GEMM.replace("xgemm", &format!("{letter}gemm"));
        named.replace("XGEMM", &format!("{}GEMM", letter.to_uppercase())).replace("REAL", real)
    };
    let text = XERBLA.to_owned() + &PRECISIONS.map(instance).concat();
    let mut module = Source { name: "--blas".into(), text }.parse(&options.reporter)?;
    pipeline::run(&mut module, &Step::Own(Own::All), options)?;
    let functions = PRECISIONS.into_iter().flat_map(|(letter, _, real)| routines(letter, real));
    let interface = Interface { functions: functions.collect(), ..Interface::default() };
    Ok(Exported { module, interface })
}
