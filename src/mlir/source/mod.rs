//! From the bytes of a file to a module: all that comes before and around MLIR's parser.

mod bytecode;
pub mod expectations;
pub mod hints;
mod lexer;
mod nesting;
pub mod respell;

use std::io::Read;
use std::path::Path;

use anyhow::Context;
use hopt_passes::te::TextError;

use crate::diagnostic::{self, Failed, Position, Reporter};
use crate::mlir::{
    Location, Module, OpExt, OperationLike, Value, ValueLike, arguments, context, raw,
};

pub const MAX_FILE_BYTES: u64 = 256 << 20;

/// The line that `--split-input-file` splits at.
pub const SPLIT_MARKER: &str = "// -----";

/// Text without a byte order mark or NUL, whose lines end in LF.
#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    pub text: String,
}

fn position_of(name: &str, before: &[u8]) -> Position {
    let line_start = before.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
    let line = 1 + before.iter().filter(|byte| **byte == b'\n').count();
    Position { file: name.into(), line, column: before.len() - line_start + 1 }
}

fn with_plain_line_ends(text: String) -> String {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}

impl Source {
    /// Reads a file or, for `-`, standard input.
    pub fn read(path: &Path) -> anyhow::Result<Source> {
        let (name, bytes) = Source::read_bytes(path)?;
        Ok(Source::decode(&name, &bytes)?)
    }

    /// The same for MLIR, which may be bytecode.
    pub fn read_module(path: &Path) -> anyhow::Result<Source> {
        let (name, bytes) = Source::read_bytes(path)?;
        Source::decode_module(name, &bytes)
    }

    pub fn decode_module(name: String, bytes: &[u8]) -> anyhow::Result<Source> {
        // Three bytes of the magic number are not valid text either.
        if !bytes.starts_with(&bytecode::MAGIC[..3]) {
            return Ok(Source::decode(&name, bytes)?);
        }
        Ok(Source { text: bytecode::to_text(&name, bytes)?, name })
    }

    /// Its ops then point into the file that the bytecode was made of, which may have the same name.
    pub fn is_from_bytecode(&self) -> bool {
        self.text.starts_with(bytecode::HEADING)
    }

    fn read_bytes(path: &Path) -> anyhow::Result<(String, Vec<u8>)> {
        let is_stdin = path == Path::new("-");
        let name = if is_stdin { "<stdin>".into() } else { path.display().to_string() };
        let too_large = || {
            let message =
                format!("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
            diagnostic::error(Some(position_of(&name, &[])), message)
        };
        let reader: Box<dyn Read> = if is_stdin {
            Box::new(std::io::stdin())
        } else {
            let file =
                std::fs::File::open(path).with_context(|| format!("cannot open '{name}'"))?;
            if file.metadata().is_ok_and(|metadata| metadata.len() > MAX_FILE_BYTES) {
                return Err(too_large().into());
            }
            Box::new(file)
        };
        let mut bytes = Vec::new();
        reader
            .take(MAX_FILE_BYTES + 1)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read '{name}'"))?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(too_large().into());
        }
        Ok((name, bytes))
    }

    pub fn decode(name: &str, bytes: &[u8]) -> Result<Source, Failed> {
        let refuse = |before: &[u8], message: &str| {
            let before = with_plain_line_ends(String::from_utf8_lossy(before).into_owned());
            diagnostic::error(Some(position_of(name, before.as_bytes())), message)
        };
        let text = match bytes {
            _ if bytes.starts_with(bytecode::MAGIC) => {
                return Err(refuse(&[], "this is MLIR bytecode, but the file must be text"));
            }
            [0xff, 0xfe, units @ ..] => decode_utf16(units, u16::from_le_bytes)
                .map_err(|before| refuse(before.as_bytes(), "the file is not valid UTF-16"))?,
            [0xfe, 0xff, units @ ..] => decode_utf16(units, u16::from_be_bytes)
                .map_err(|before| refuse(before.as_bytes(), "the file is not valid UTF-16"))?,
            [0xef, 0xbb, 0xbf, bytes @ ..] | bytes => {
                String::from_utf8(bytes.to_vec()).map_err(|error| {
                    let valid = error.utf8_error().valid_up_to();
                    refuse(
                        &bytes[..valid],
                        &format!("byte 0x{:02x} is not valid UTF-8", bytes[valid]),
                    )
                })?
            }
        };
        let text = with_plain_line_ends(text);
        match text.find('\0') {
            Some(at) => Err(refuse(&text.as_bytes()[..at], "the file has a NUL byte")),
            None => Ok(Source { name: name.into(), text }),
        }
    }

    /// The parts between split markers, each padded to keep its line numbers.
    pub fn split(&self) -> impl Iterator<Item = Source> + '_ {
        let mut lines = self.text.split_inclusive('\n').peekable();
        let (mut skipped, mut is_done) = (0, false);
        std::iter::from_fn(move || {
            let mut text = "\n".repeat(skipped);
            while let Some(line) = lines.next_if(|line| line.trim() != SPLIT_MARKER) {
                text.push_str(line);
                skipped += 1;
            }
            skipped += 1;
            let was_done = std::mem::replace(&mut is_done, lines.next().is_none());
            (!was_done).then(|| Source { name: self.name.clone(), text })
        })
    }

    /// Parses and verifies the module, `hop` ops included. Its warnings and remarks will go to `reporter`.
    pub fn parse(&self, reporter: &Reporter) -> Result<Module, Failed> {
        if let Err((at, message)) = nesting::check(&self.text) {
            return Err(diagnostic::error(
                Some(position_of(&self.name, &self.text.as_bytes()[..at])),
                message,
            ));
        }
        let respelled = respell::respell(&self.text);
        let restore = |position: &mut Position| {
            if position.file == raw::PARSED_FILE {
                position.file.clone_from(&self.name);
                position.column = respelled.original_column(position.line, position.column);
            }
        };
        let (module, mut reported) = Module::parse_with_diagnostics(respelled.text.as_bytes());
        for each in &mut reported {
            let positions =
                each.notes.iter_mut().map(|note| &mut note.position).chain([&mut each.position]);
            positions.flatten().for_each(restore);
        }
        let failed = raw::errors_among(reported, reporter);
        let mut module = module.ok_or_else(|| {
            if failed.0.is_empty() { self.malformed_op(&respelled) } else { failed }
        })?;
        module.reporter = reporter.clone();
        let restored = |location: Location| {
            let mut position = raw::position(location).filter(|it| it.file == raw::PARSED_FILE)?;
            restore(&mut position);
            Some(Location::new(context(), &position.file, position.line, position.column))
        };
        for op in module.root().descendants() {
            restored(op.location()).inspect(|location| raw::set_location(op, *location));
            for argument in op.blocks().flat_map(arguments) {
                restored(argument.location())
                    .inspect(|it| raw::set_argument_location(argument, *it));
            }
        }
        crate::mlir::hop::verify(&module)?;
        Ok(module)
    }

    /// The error of a parser of this text, other than MLIR's.
    pub fn error(&self, TextError { line, column, message }: TextError) -> Failed {
        diagnostic::error(Some(Position { file: self.name.clone(), line, column }), message)
    }

    /// What the text calls argument number `at` of a function. MLIR itself keeps no names.
    pub fn argument_name(&self, argument: Value, at: usize) -> String {
        let spelled = || {
            let position = raw::position(argument.location())
                .filter(|position| position.file == self.name && !self.is_from_bytecode())?;
            let line = self.text.lines().nth(position.line.checked_sub(1)?)?;
            let rest = line.get(position.column.checked_sub(1)?..)?.strip_prefix('%')?;
            rest.split([':', ' ']).next().filter(|name| name.starts_with(char::is_alphabetic))
        };
        spelled().map_or(format!("arg{at}"), String::from)
    }

    /// MLIR gives up without a word on a custom form of an op that is defined in IRDL.
    fn malformed_op(&self, respelled: &respell::Respelled) -> Failed {
        let position = position_of(
            &self.name,
            &self.text.as_bytes()[..respelled.first_malformed.unwrap_or(0)],
        );
        diagnostic::error(Some(position), "expected 'hop.matmul %A, %B, %C : (TYPE, TYPE, TYPE)'")
    }
}

/// On failure, returns the text before the fault.
fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd) = bytes.as_chunks();
    let mut text = String::new();
    for letter in char::decode_utf16(pairs.iter().copied().map(unit)) {
        let Ok(letter) = letter else { return Err(text) };
        text.push(letter);
    }
    if odd.is_empty() { Ok(text) } else { Err(text) }
}
