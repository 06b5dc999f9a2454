//! Command lines as LLVM's tools take them.

use std::ffi::OsString;

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, Parser};

/// The name in `-name`, `--name` or either with `=value`.
pub fn flag_name(argument: &OsString) -> Option<&str> {
    let flag = argument.to_str()?.strip_prefix('-')?;
    flag.strip_prefix('-').unwrap_or(flag).split('=').next().filter(|name| !name.is_empty())
}

/// The arguments, with each flag given the number of dashes that clap wants. LLVM's tools take
/// either.
pub fn llvm_style_arguments(arguments: Vec<OsString>) -> Vec<OsString> {
    let mut has_flags = true;
    let respell = |argument: OsString| {
        has_flags &= argument != "--";
        let Some(name) = flag_name(&argument).filter(|_| has_flags) else { return argument };
        let is_short = name.len() == 1 || (name.len() == 2 && name.starts_with('O'));
        let flag = argument.to_string_lossy();
        format!("{}{}", if is_short { "-" } else { "--" }, flag.trim_start_matches('-')).into()
    };
    arguments.into_iter().map(respell).collect()
}

/// Scripts that put LLVM's command lines together repeat flags, which is fine if the values agree.
pub fn parse_with_repeats<Flags: Parser>(arguments: &[OsString]) -> Result<Flags> {
    let flags = Flags::try_parse_from(arguments)?;
    let is_single =
        |flag: &Arg| matches!(flag.get_action(), ArgAction::Set) && !flag.is_positional();
    let given = Flags::command()
        .mut_args(|flag| if is_single(&flag) { flag.action(ArgAction::Append) } else { flag })
        .try_get_matches_from(arguments)?;
    for flag in Flags::command().get_arguments().filter(|flag| is_single(flag)) {
        let values: Vec<_> = given.get_raw(flag.get_id().as_str()).into_iter().flatten().collect();
        if let Some(other) = values.iter().find(|value| **value != values[0]) {
            let short = || format!("-{}", flag.get_short().unwrap_or_default());
            let name = flag.get_long().map_or_else(short, |long| format!("--{long}"));
            bail!(
                "{name} is given two values, '{}' and '{}'",
                values[0].display(),
                other.display()
            );
        }
    }
    Ok(flags)
}
