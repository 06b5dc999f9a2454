//! The names of passes, as flags and in `--pass-pipeline`.

use crate::mlir::raw;

/// One of hopt's passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Own {
    Operators,
    Raise,
    Auto,
    Hopt,
    Interchange,
    Tensorize,
    Copy,
    Vect,
    Unroll,
    Scalrep,
    Prefetch,
    Parallel,
    Blis,
    All,
    Lower,
}

impl Own {
    /// Each pass, its flag, and its line of `--help`.
    pub const TABLE: &[(Own, &str, &str)] = &[
        (
            Own::Operators,
            "hopt-operators",
            "Fuse and schedule runs of linalg ops as tensor expressions",
        ),
        (Own::Raise, "hopt-raise", "Turn linalg's matrix products into hop.matmul"),
        (Own::Auto, "hopt-auto", "Write the missing attributes from the planner"),
        (Own::Hopt, "hopt", "Turn hop.matmul into an affine nest, through ISL"),
        (Own::Interchange, "hopt-interchange", "Swap the two innermost loops, to walk along rows"),
        (
            Own::Tensorize,
            "hopt-tensorize",
            "Multiply several narrow integers with each instruction",
        ),
        (Own::Copy, "hopt-copy", "Pack the blocks of A and B"),
        (Own::Vect, "hopt-vect", "Vectorize at the target's width"),
        (Own::Unroll, "hopt-unroll", "Unroll and jam the register tile, and unroll k"),
        (Own::Scalrep, "hopt-scalrep", "Keep the tile of C in registers"),
        (Own::Prefetch, "hopt-prefetch", "Prefetch C and the next panels"),
        (Own::Parallel, "hopt-parallel", "Share a large product among --threads, through OpenMP"),
        (Own::Blis, "hopt-blis", "Call BLIS's micro-kernel for the inner three loops"),
        (Own::All, "hopt-all", "The fastest pipeline: -hopt-raise to -hopt-parallel"),
        (Own::Lower, "convert-std-to-llvm", "Lower everything to the LLVM dialect"),
    ];

    pub fn flag(self) -> &'static str {
        Own::TABLE[self as usize].1
    }

    fn named(name: &str) -> Option<Own> {
        Own::TABLE.iter().find(|(_, flag, _)| *flag == name).map(|(own, ..)| *own)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Own(Own),
    /// One of upstream's passes, as a pipeline for a module.
    Upstream(String),
}

/// How deep `--pass-pipeline` may nest.
const MAX_DEPTH: usize = 32;

impl Step {
    pub fn name(&self) -> &str {
        match self {
            Step::Own(own) => own.flag(),
            Step::Upstream(pipeline) => pipeline,
        }
    }

    /// Whether it is upstream's pass of this name, on the module or on any op in it.
    pub fn is_upstream(&self, name: &str) -> bool {
        let pass = self.name().split('{').next().and_then(|it| it.rsplit('(').next());
        matches!(self, Step::Upstream(_))
            && pass.map(|it| it.trim_end_matches(')').trim()) == Some(name)
    }

    /// The pass for a flag without its dashes: `name` or `name=options`.
    pub fn from_flag(flag: &str) -> Result<Step, String> {
        match flag.split_once('=') {
            Some((name, options)) => Step::single(&format!("{name}{{{options}}}"), &[]),
            None => Step::single(flag, &[]),
        }
    }

    /// The passes of a pipeline such as `builtin.module(hopt, func.func(cse))`.
    pub fn from_pipeline(text: &str) -> Result<Vec<Step>, String> {
        // The first line of `--dump-pass-pipeline` only counts the passes.
        let dumped = text.trim_start().strip_prefix("Pass Manager with ");
        let text = dumped.and_then(|it| Some(it.split_once("passes:")?.1)).unwrap_or(text).trim();
        let inner = ["builtin.module(", "any("]
            .iter()
            .find_map(|anchor| text.strip_prefix(anchor)?.strip_suffix(')'));
        let mut steps = Vec::new();
        Step::list(
            inner.ok_or("the pipeline must have the form 'builtin.module(...)'")?,
            &[],
            &mut steps,
        )?;
        Ok(steps)
    }

    fn list(text: &str, anchors: &[&str], steps: &mut Vec<Step>) -> Result<(), String> {
        if anchors.len() > MAX_DEPTH {
            return Err(format!("the pipeline nests deeper than the limit of {MAX_DEPTH}"));
        }
        let mut depth = 0;
        let is_separator = |letter: char| {
            depth += i32::from("({".contains(letter)) - i32::from(")}".contains(letter));
            letter == ',' && depth == 0
        };
        for element in text.split(is_separator).map(str::trim).filter(|element| !element.is_empty())
        {
            match element.strip_suffix(')').and_then(|nest| nest.split_once('(')) {
                Some((anchor, inner)) => {
                    Step::list(inner, &[anchors, &[anchor.trim()]].concat(), steps)?
                }
                None => steps.push(Step::single(element, anchors)?),
            }
        }
        Ok(())
    }

    /// hopt's passes work on the whole module, wherever they are nested.
    fn single(pass: &str, anchors: &[&str]) -> Result<Step, String> {
        let name = pass.split('{').next().unwrap_or(pass).trim();
        if let Some(own) = Own::named(name) {
            return if name == pass {
                Ok(Step::Own(own))
            } else {
                Err(format!("-{name} takes no options"))
            };
        }
        let pipeline = anchors
            .iter()
            .rev()
            .fold(pass.to_owned(), |inner, anchor| format!("{anchor}({inner})"));
        let Err(complaint) = raw::pass_manager(&pipeline) else {
            return Ok(Step::Upstream(pipeline));
        };
        // As in mlir-opt, a pass for functions finds them by itself. The C API names its op only here.
        if let Some((anchor, _)) =
            complaint.split_once("restricted to '").and_then(|(_, rest)| rest.split_once('\''))
            && anchors.is_empty()
        {
            return Step::single(pass, &[anchor]);
        }
        if !complaint.contains("does not refer to a registered pass") {
            return Err(format!("cannot use '{pass}': {}", complaint.trim()));
        }
        let nearest = Own::TABLE
            .iter()
            .map(|(_, flag, _)| (strsim::damerau_levenshtein(flag, name), flag))
            .min();
        let hint = nearest
            .filter(|(distance, _)| *distance <= 2)
            .map(|(_, flag)| format!("; did you mean '-{flag}'?"));
        Err(format!("unknown pass or option '-{name}'{}", hint.unwrap_or_default()))
    }
}
