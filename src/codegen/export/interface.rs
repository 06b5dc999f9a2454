//! What a library exports, and the C header that declares it.

use std::collections::BTreeSet;

use hopt_passes::machine::Machine;

use super::entry::{self, Entry};
use super::signature::{Returns, Signature, Status};
use crate::mlir::Module;

/// How a header that may be overwritten starts.
pub const BANNER: &str = "/* Written by hopt build.";

/// What no function or parameter may be called: the keywords of C and C++, the macros that compilers
/// define, and the routines of libc that generated code calls.
const RESERVED: &str = "alignas alignof and and_eq asm auto bitand bitor bool break case catch char \
    char8_t char16_t char32_t class co_await co_return co_yield compl concept const const_cast \
    consteval constexpr constinit continue decltype default delete do double dynamic_cast else enum \
    explicit export extern false float for friend goto if inline int long mutable namespace new \
    noexcept not not_eq nullptr operator or or_eq private protected public register \
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast \
    struct switch template this thread_local throw true try typedef typeid typename typeof \
    typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq \
    linux unix NULL I complex errno std main assert atexit at_quick_exit EOF stdin stdout stderr \
    signbit isfinite isnormal fpclassify offsetof va_arg NAN INFINITY M_E M_PI FILE \
    hopt_tensor hopt_axis hopt_port hopt_model HOPT_MAX_RANK HOPT_MODEL_TYPES";

/// A C identifier that is as close to `name` as can be.
pub fn identifier(name: &str) -> String {
    let plain = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    let is_limit = ["_MIN", "_MAX", "_WIDTH", "_t"].iter().any(|end| plain.ends_with(end));
    let is_free = plain.starts_with(|first: char| first.is_ascii_alphabetic())
        && !is_limit
        && !RESERVED.split_whitespace().any(|word| word == plain);
    if is_free { plain } else { format!("hopt_{plain}") }
}

/// The same, for a symbol: it must not take the place of one of libc's either.
pub fn symbol(name: &str) -> String {
    let plain = identifier(name);
    let is_taken = std::ffi::CString::new(plain.as_str())
        .is_ok_and(|name| crate::codegen::llvm::is_in_c_library(&name));
    if is_taken { format!("hopt_{plain}") } else { plain }
}

/// `text`, such that it can neither end a comment nor continue its line.
fn commented(text: &str) -> String {
    let is_plain =
        |letter: char| letter == ' ' || letter.is_ascii_graphic() || letter.is_alphanumeric();
    let plain = text.replace(|letter: char| !is_plain(letter) || letter == '\\', "_");
    plain.replace("*/", "* /").replace("/*", "/ *").replace("??/", "?? /")
}

#[derive(Clone, Debug)]
pub struct Function {
    /// Its name in the module.
    pub definition: String,
    pub symbol: String,
    /// Lines for the comment above it.
    pub summary: Vec<String>,
    /// `None` if C has no such types.
    pub signature: Option<Signature>,
}

impl Function {
    pub fn new(symbol: String, summary: Vec<String>, signature: Signature) -> Function {
        let definition = format!("hopt.export.{symbol}");
        Function { definition, symbol, summary, signature: Some(signature) }
    }

    /// Adds its entry point to a module; see [`entry::define`].
    pub fn define(&self, module: &Module, body: impl FnOnce(&mut Entry<'_>)) {
        entry::define(module, &self.definition, self.signature.as_ref().expect("it has one"), body);
    }

    /// What it returns on a CPU that cannot run it, if it does not end the program.
    pub fn wrong_cpu_status(&self) -> Option<i32> {
        let returns = self.signature.as_ref()?.returns;
        (returns == Returns::Status).then_some(Status::WrongCpu as i32)
    }

    pub fn runs_on_any_cpu(&self) -> bool {
        self.signature
            .as_ref()
            .is_some_and(|signature| matches!(signature.returns, Returns::Pointer(_)))
    }

    fn declaration(&self, macros: &[(String, i64)]) -> Option<String> {
        let Signature { parameters, returns } = self.signature.as_ref()?;
        let mut taken = BTreeSet::from_iter(macros.iter().map(|(name, _)| name.clone()));
        let (mut names, mut lines) = (Vec::<String>::new(), self.summary.clone());
        for parameter in parameters {
            let mut name = identifier(&parameter.name);
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            lines.extend(parameter.remark.iter().map(|remark| format!("  {name}: {remark}")));
            names.push(name);
        }
        let list: Vec<String> = parameters
            .iter()
            .zip(&names)
            .map(|(parameter, name)| parameter.c_type() + name)
            .collect();
        let width = list.iter().map(|each| each.len() + 2).sum::<usize>() + self.symbol.len();
        let list = match width {
            _ if list.is_empty() => "void".into(),
            ..90 => list.join(", "),
            _ => format!("\n    {}", list.join(",\n    ")),
        };
        let lines: Vec<String> = lines.iter().map(|line| commented(line)).collect();
        Some(format!(
            "/* {} */\n{}{}({list});\n",
            lines.join("\n * "),
            returns.c_type(),
            self.symbol
        ))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub functions: Vec<Function>,
    /// The types that the prototypes need.
    pub definitions: BTreeSet<String>,
    /// The sizes of buffers that callers provide, as macros.
    pub sizes: Vec<(String, i64)>,
    /// What a build says of it at its end.
    pub summary: Option<String>,
}

impl Interface {
    /// Each function's name in the module, and in the library.
    pub fn symbols(&self) -> Vec<(&str, &str)> {
        self.functions.iter().map(|each| (each.definition.as_str(), each.symbol.as_str())).collect()
    }

    pub fn header(&self, machines: &[Machine], has_threads: bool) -> String {
        let cpus: Vec<String> =
            machines.iter().map(|machine| format!("{} ({})", machine.name, machine.isa)).collect();
        let libraries = if has_threads { "-lm and LLVM's OpenMP runtime, -lomp" } else { "-lm" };
        let sizes = self.sizes.iter().map(|(name, size)| format!("#define {name} {size}\n"));
        let declarations = self.functions.iter().filter_map(|each| each.declaration(&self.sizes));
        let parts: Vec<String> =
            self.definitions.iter().cloned().chain(sizes).chain(declarations).collect();
        let guard = format!("HOPT_HEADER_{}", &crate::system::digest(parts.concat())[..16]);
        format!(
            "{BANNER} The code is for {}.\n \
             * A static library or an object needs {libraries}.\n \
             * Memory that a function writes must not overlap its other arguments. */\n\
             #ifndef {guard}\n#define {guard}\n\n#include <stdint.h>\n\n\
             #ifdef __cplusplus\nextern \"C\" {{\n#endif\n\n{}\n#ifdef __cplusplus\n}}\n#endif\n\n#endif\n",
            cpus.join(", "),
            parts.join("\n")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_from_the_input_stay_text() {
        assert_eq!(identifier("a*/b; int"), "a__b__int");
        assert_eq!(
            ["class", "0", "int8_t"].map(identifier),
            ["hopt_class", "hopt_0", "hopt_int8_t"]
        );
        assert_eq!(["malloc", "exp", "gemm"].map(symbol), ["hopt_malloc", "hopt_exp", "gemm"]);
        assert_eq!(commented("x*/*/\n#error \\"), "x* / * /_#error _");
    }
}
