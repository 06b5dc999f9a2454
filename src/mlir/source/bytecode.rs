//! Turns MLIR's bytecode into text, so that the same limits and checks hold for both.
//!
//! MLIR's reader trusts the counts and indices in a file. On a damaged one it may crash, or ask for
//! any amount of memory, so it runs in a process of its own.

use anyhow::{Result, anyhow, bail};

use crate::diagnostic::{Reporter, one_line};
use crate::mlir::raw::{self, Style};
use crate::mlir::{Module, context};
use crate::system::process::{self, Ended};

pub const MAGIC: &[u8] = b"ML\xefR";

/// How the text starts. Its ops have their places in some other file.
pub const HEADING: &str = "// Read from bytecode.\n";

/// What the reader may take for any file. It gets more for each byte.
const BASE_BYTES: u64 = 1 << 30;
const BASE_SECONDS: u64 = 5;

pub fn to_text(name: &str, bytes: &[u8]) -> Result<String> {
    // The copy need not make a context of its own.
    context();
    let size = bytes.len() as u64;
    let printed = process::in_copy(|| {
        process::confine(BASE_BYTES + 64 * size, BASE_SECONDS + (size >> 20));
        let (module, heard) = Module::parse_with_diagnostics(bytes);
        let Some(module) = module else {
            let errors = raw::errors_among(heard, &Reporter::default()).0;
            let reason = errors.first().map_or("it is damaged", |first| &first.message);
            bail!(one_line(&super::hints::plain(reason, "")));
        };
        let style = Style { is_generic: true, with_locations: true, ..Style::default() };
        Ok(module.print_as(&style).into())
    });
    match printed {
        Ok(text) => Ok(HEADING.to_owned() + &String::from_utf8_lossy(&text)),
        Err(error) if error.is::<Ended>() => {
            bail!("cannot read the bytecode in '{name}': it is damaged")
        }
        Err(error) => Err(anyhow!("cannot read the bytecode in '{name}': {error}")),
    }
}
