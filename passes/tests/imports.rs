//! Imports run one way, in every crate of the workspace.
//!
//! The parts of a folder are its subfolders, its files, and what its `mod.rs` defines. No cycle among
//! them may pass through a subfolder, and at the top of a crate there may be none at all. A name
//! counts for the module that defines it, however it is re-exported. Unit tests do not count.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The segments of a path. A module's own are from the root of its crate.
type Segments = Vec<String>;

/// How far a name is followed through imports. `use anyhow::anyhow` would lead to itself for ever.
const MAX_HOPS: usize = 8;

#[derive(Default)]
struct Module {
    file: PathBuf,
    /// What each `use` brings into scope.
    aliases: BTreeMap<String, Segments>,
    /// Every path in it but those that it only re-exports.
    paths: Vec<Segments>,
}

fn is_word(token: Option<&TokenTree>, word: &str) -> bool {
    matches!(token, Some(TokenTree::Ident(found)) if found == word)
}

fn is_sign(token: Option<&TokenTree>, sign: char) -> bool {
    matches!(token, Some(TokenTree::Punct(found)) if found.as_char() == sign)
}

fn is_separator(tokens: &[TokenTree]) -> bool {
    is_sign(tokens.first(), ':') && is_sign(tokens.get(1), ':')
}

/// The leaves of the path or `use` tree at the start of `tokens`, each with the name that it gets.
fn take_tree(tokens: &mut &[TokenTree], mut path: Segments) -> Vec<(String, Segments)> {
    loop {
        match tokens.split_off_first() {
            Some(TokenTree::Ident(name)) if name == "self" && !path.is_empty() => {}
            Some(TokenTree::Ident(name)) => path.push(name.to_string()),
            Some(TokenTree::Group(list)) => {
                let list = Vec::from_iter(list.stream());
                let each =
                    list.split(|token| is_sign(Some(token), ',')).filter(|it| !it.is_empty());
                return each.flat_map(|mut tree| take_tree(&mut tree, path.clone())).collect();
            }
            _ => path.push("*".into()),
        }
        if !is_separator(tokens) || is_sign(tokens.get(2), '<') {
            let renamed = tokens.get(1).filter(|_| is_word(tokens.first(), "as"));
            return vec![(renamed.map_or(path[path.len() - 1].clone(), ToString::to_string), path)];
        }
        *tokens = &tokens[2..];
    }
}

/// A folder's tree of modules.
#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn read(source: &Path) -> Crate {
        let mut tree = Crate::default();
        tree.read_file(&source.join("lib.rs"), source, Vec::new());
        tree
    }

    /// `folder` is where the files of its modules are.
    fn read_file(&mut self, file: &Path, folder: &Path, name: Segments) {
        let tokens = fs::read_to_string(file).unwrap().parse().unwrap();
        self.0.insert(name.clone(), Module { file: file.into(), ..Module::default() });
        self.scan(tokens, folder, &name);
    }

    fn scan(&mut self, tokens: TokenStream, folder: &Path, name: &Segments) {
        let tokens = Vec::from_iter(tokens);
        let (mut rest, mut is_test, mut is_public) = (&tokens[..], false, false);
        while let Some((token, after)) = rest.split_first() {
            let module = self.0.get_mut(name).unwrap();
            match token {
                TokenTree::Ident(word) if word == "mod" => {
                    let child = [&name[..], &[after[0].to_string()]].concat();
                    let inside = folder.join(after[0].to_string());
                    match &after[1] {
                        _ if std::mem::take(&mut is_test) => {}
                        TokenTree::Group(body) => {
                            let file = module.file.clone();
                            self.0.insert(child.clone(), Module { file, ..Module::default() });
                            self.scan(body.stream(), &inside, &child);
                        }
                        _ => {
                            let files = [inside.with_extension("rs"), inside.join("mod.rs")];
                            let file = files.iter().find(|file| file.exists()).unwrap();
                            self.read_file(file, &inside, child);
                        }
                    }
                    (rest, is_public) = (&after[2..], false);
                    continue;
                }
                TokenTree::Ident(word) if word == "use" && !is_sign(after.first(), '<') => {
                    rest = after;
                    let leaves = take_tree(&mut rest, Vec::new());
                    let used = leaves.iter().filter(|_| !is_public);
                    module.paths.extend(used.map(|(_, path)| path.clone()));
                    module.aliases.extend(leaves);
                    continue;
                }
                TokenTree::Ident(_) if is_separator(after) => {
                    let leaves = take_tree(&mut rest, Vec::new());
                    module.paths.extend(leaves.into_iter().map(|(_, path)| path));
                    continue;
                }
                TokenTree::Ident(word) => is_public = word == "pub",
                TokenTree::Group(group) => {
                    let is_gate = group.delimiter() == Delimiter::Bracket
                        && group.stream().to_string().replace(' ', "") == "cfg(test)";
                    is_test = is_gate || is_test && group.delimiter() != Delimiter::Brace;
                    self.scan(group.stream(), folder, name);
                }
                _ => (is_public, is_test) = (false, is_test && !is_sign(Some(token), ';')),
            }
            rest = after;
        }
    }

    /// The module that a path leads to, and whether it names an item there and not the module itself.
    fn resolve(&self, from: &Segments, path: &[String], hops: usize) -> Option<(Segments, bool)> {
        let mut here = from.clone();
        for (at, segment) in path.iter().enumerate() {
            let child = [&here[..], std::slice::from_ref(segment)].concat();
            let alias = self.0[&here].aliases.get(segment);
            // A function may have the name of the module that defines it.
            let is_shadowed = alias.is_some() && at + 1 == path.len();
            match (segment.as_str(), alias) {
                ("crate", _) => here.clear(),
                ("super", _) => _ = here.pop(),
                ("self", _) => {}
                _ if self.0.contains_key(&child) && !is_shadowed => here = child,
                (_, Some(target)) => match self.resolve(&here, target, hops.checked_sub(1)?)? {
                    (module, false) => here = module,
                    item => return Some(item),
                },
                _ => return (at > 0).then_some((here, true)),
            }
        }
        Some((here, false))
    }

    /// For each part of each folder, the parts that it uses, with one example of each.
    fn uses(&self) -> BTreeMap<Segments, BTreeMap<Segments, String>> {
        let mut uses = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (name, module) in &self.0 {
            for path in &module.paths {
                let Some((target, true)) = self.resolve(name, path, MAX_HOPS) else { continue };
                let shared = name.iter().zip(&target).take_while(|(a, b)| a == b).count();
                let part = |of: &Segments| {
                    let own = of.get(shared).map_or("self", String::as_str);
                    [&of[..shared], &[own.into()]].concat()
                };
                if *name != target {
                    let example = || format!("{} uses {}", module.file.display(), path.join("::"));
                    uses.entry(part(name))
                        .or_default()
                        .entry(part(&target))
                        .or_insert_with(example);
                }
            }
        }
        uses
    }

    /// The shortest cycle through each part that may be in none.
    fn cycles(&self) -> BTreeSet<BTreeSet<String>> {
        let uses = self.uses();
        let is_folder = |part: &Segments| {
            self.0.get(part).is_some_and(|module| module.file.ends_with("mod.rs"))
        };
        let shortest = |start: &Segments| {
            let mut queue = VecDeque::from([(start, BTreeSet::new())]);
            let mut reached = BTreeSet::new();
            while let Some((part, trail)) = queue.pop_front() {
                for (next, example) in uses.get(part).into_iter().flatten() {
                    let trail = BTreeSet::from_iter(trail.iter().chain([example]).cloned());
                    if next == start {
                        return Some(trail);
                    }
                    queue.extend(reached.insert(next).then_some((next, trail)));
                }
            }
            None
        };
        uses.keys().filter(|part| part.len() == 1 || is_folder(part)).filter_map(shortest).collect()
    }
}

#[test]
fn no_folder_is_in_a_cycle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let sources = ["src", "passes/src", "passes/graph/src"].map(|source| root.join(source));
    let cycles = Vec::from_iter(sources.iter().flat_map(|source| Crate::read(source).cycles()));
    assert!(cycles.is_empty(), "{cycles:#?}");
}

#[test]
fn a_cycle_is_found_however_it_is_spelled() {
    let count = |back: &str| {
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join("imports");
        fs::create_dir_all(root.join("high")).unwrap();
        let files = [
            ("lib.rs", "mod high; mod low; pub use high::Top;"),
            ("high/mod.rs", "mod top; pub use top::Top;"),
            ("high/top.rs", "use crate::low::Base; pub struct Top(Base);"),
            ("low.rs", back),
        ];
        files.iter().for_each(|(file, text)| fs::write(root.join(file), text).unwrap());
        Crate::read(&root).cycles().len()
    };
    for back in [
        "use crate::high::Top;",
        "use super::{high::{self as up}}; fn f() { vec![up::Top::new()]; }",
        "fn f(_: crate::Top) {}",
        "#[cfg(test)] use std::fmt; mod inner { use super::super::high::*; }",
    ] {
        assert_eq!(count(back), 1, "{back}");
    }
    for back in [
        "/// [`crate::Top`]\nconst A: &str = \"crate::Top\";",
        "#[cfg(test)] mod tests { use crate::Top; }",
    ] {
        assert_eq!(count(back), 0, "{back}");
    }
}
