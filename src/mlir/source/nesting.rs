//! Refuses text on which MLIR, which parses and prints by recursion, would overflow its stack or
//! stall.

use std::collections::HashMap;

use super::MAX_FILE_BYTES;
use super::lexer::Lexer;

/// How deep brackets, aliases and chains of operators may go, all counted together.
pub const MAX_NESTING: usize = 2000;

/// MLIR takes cubic time to read a number.
const MAX_DIGITS: usize = 1000;

/// What an alias stands for.
#[derive(Clone, Copy, Default)]
struct Expansion {
    depth: usize,
    bytes: u64,
}

/// On failure, returns the offset at fault and the reason.
pub fn check(text: &str) -> Result<(), (usize, String)> {
    // For each open bracket, the depth around it and whether it holds a region or a dictionary.
    let mut open: Vec<(usize, bool)> = Vec::new();
    let mut depth = 0;
    let mut aliases: HashMap<&str, Expansion> = HashMap::new();
    let mut defining: Option<(&str, Expansion)> = None;
    let mut tokens = Lexer::new(text);
    while let Some(token) = tokens.next() {
        let mut used = Expansion { depth: 0, bytes: token.text.len() as u64 };
        let in_list = open.last().filter(|(_, is_braced)| !is_braced).map(|(around, _)| around + 1);
        if token.text.len() > MAX_DIGITS
            && token
                .text
                .bytes()
                .take(MAX_DIGITS + 1)
                .all(|byte| byte.is_ascii_hexdigit() || byte == b'x')
            && token.text.as_bytes()[0].is_ascii_digit()
        {
            return Err((
                token.start,
                format!("this number is longer than the limit of {MAX_DIGITS} digits"),
            ));
        }
        match token.text {
            _ if token.opens() => {
                open.push((depth, token.text == "{"));
                depth += 1;
            }
            _ if token.closes() => depth = open.pop().map_or(0, |(around, _)| around),
            "+" | "-" | "*" | "mod" | "floordiv" | "ceildiv" if in_list.is_some() => depth += 1,
            "," => depth = in_list.unwrap_or(depth),
            name if name.starts_with(['#', '!']) => {
                if open.is_empty() && tokens.next_if(|next| next == "=").is_some() {
                    aliases.extend(defining.replace((name, Expansion::default())));
                    continue;
                }
                aliases.extend(defining.filter(|(defined, _)| *defined == name));
                used = aliases.get(name).copied().unwrap_or(used);
            }
            // An op starts here, so the last alias is complete.
            name if open.is_empty()
                && (name == "module" || name.starts_with('%') || name.contains('.')) =>
            {
                aliases.extend(defining.take());
            }
            _ => {}
        }
        if depth + used.depth > MAX_NESTING {
            return Err((
                token.start,
                format!("the nesting here is deeper than the limit of {MAX_NESTING}"),
            ));
        }
        if let Some((name, expansion)) = &mut defining {
            expansion.depth = expansion.depth.max(depth + used.depth);
            expansion.bytes += used.bytes;
            if expansion.bytes > MAX_FILE_BYTES {
                return Err((
                    token.start,
                    format!("{name} expands past the limit of {} MiB", MAX_FILE_BYTES >> 20),
                ));
            }
        }
    }
    Ok(())
}
