//! Compiled kernels and whole models on disk. The cache only saves time, so what goes wrong with it
//! is ignored.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use crate::system::{digest, files, libraries};

/// Past either of these, a folder's older files go, until half is left.
const MAX_FILES: usize = 4096;
const MAX_BYTES: u64 = 8 << 30;

const EXTENSIONS: [&str; 3] = ["kernel", "entry", "weights"];

/// Tells contents apart, and is fast enough for weights.
pub fn checksum(bytes: &[u8]) -> String {
    format!("{:032x}", xxh3_128(bytes))
}

pub fn checksum_of_file(path: &Path) -> Option<String> {
    let mut hasher = Xxh3::new();
    let file = path.is_file().then(|| File::open(path).ok())??;
    std::io::copy(&mut std::io::BufReader::with_capacity(1 << 17, file), &mut hasher).ok()?;
    Some(format!("{:032x}", hasher.digest128()))
}

pub struct Cache {
    folder: PathBuf,
    /// Tells this build of hopt from any other.
    compiler: String,
}

impl Cache {
    /// `name` is that of its folder.
    pub fn open(name: &str) -> Option<Cache> {
        let program = libraries::own_file()?.metadata().ok()?;
        let cache = Cache {
            folder: crate::system::cache_directory()?.join(name),
            compiler: format!("{} {:?}", program.len(), program.modified().ok()?),
        };
        std::fs::create_dir_all(&cache.folder).ok().map(|()| cache)
    }

    /// Makes room, before more is put in.
    pub fn trim(&self) {
        let describe = |entry: std::fs::DirEntry| {
            let (path, metadata) = (entry.path(), entry.metadata().ok()?);
            let is_own = EXTENSIONS.contains(&path.extension()?.to_str()?);
            is_own.then_some((metadata.modified().ok()?, metadata.len(), path))
        };
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut files = Vec::from_iter(entries.filter_map(describe));
        let mut bytes: u64 = files.iter().map(|(_, bytes, _)| bytes).sum();
        if files.len() > MAX_FILES || bytes > MAX_BYTES {
            files.sort_by(|a, b| b.cmp(a));
            while files.len() > MAX_FILES / 2 || bytes > MAX_BYTES / 2 {
                let Some((_, length, path)) = files.pop() else { break };
                bytes -= length;
                _ = std::fs::remove_file(path);
            }
        }
    }

    fn path(&self, key: &str, extension: &str) -> PathBuf {
        self.folder.join(digest(format!("{} {key}", self.compiler))).with_extension(extension)
    }

    /// It then counts as new.
    fn open_file(&self, key: &str, extension: &str) -> Option<File> {
        File::open(self.path(key, extension))
            .ok()
            .inspect(|file| _ = file.set_modified(SystemTime::now()))
    }

    /// An entry is a checksum of the rest, a line of JSON, and code.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<(T, Vec<u8>)> {
        let mut bytes = Vec::new();
        self.open_file(key, "entry")?.read_to_end(&mut bytes).ok()?;
        let (_, rest) = bytes
            .split_at_checked(checksum(b"").len())
            .filter(|(stated, rest)| *stated == checksum(rest).as_bytes())?;
        let (header, code) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')? + 1);
        Some((serde_json::from_slice(header).ok()?, code.into()))
    }

    pub fn put(&self, key: &str, header: &impl Serialize, code: &[u8]) {
        let Ok(header) = serde_json::to_vec(header) else { return };
        let rest = [&header[..], b"\n", code].concat();
        _ = files::write_together(&[(
            &self.path(key, "entry"),
            &[checksum(&rest).as_bytes(), &rest].concat(),
        )]);
    }

    /// Fills `memory` with the weights that have this checksum.
    pub fn get_weights(&self, stated: &str, memory: &mut [u8]) -> Option<()> {
        self.open_file(stated, "weights")?.read_exact(memory).ok()?;
        if checksum(memory) != stated {
            return std::fs::remove_file(self.path(stated, "weights")).ok().and(None);
        }
        Some(())
    }

    /// Returns their checksum. Builds of a model for several shapes often have the same weights.
    pub fn put_weights(&self, weights: &[u8]) -> Option<String> {
        let stated = (weights.len() as u64 <= MAX_BYTES / 2).then(|| checksum(weights))?;
        let length =
            self.open_file(&stated, "weights").and_then(|file| Some(file.metadata().ok()?.len()));
        if length != Some(weights.len() as u64) {
            files::write_together(&[(&self.path(&stated, "weights"), weights)]).ok()?;
        }
        Some(stated)
    }
}
