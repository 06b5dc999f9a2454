//! Compiled kernels on disk. The cache only saves time, so what goes wrong with it is ignored.

use std::path::PathBuf;

use super::kernels::Kernel;
use crate::system::digest;

/// Past this many entries, the older half goes.
const MAX_ENTRIES: usize = 4096;

pub struct Cache {
    folder: PathBuf,
    /// Tells this build of hopt from any other.
    compiler: String,
}

impl Cache {
    pub fn open() -> Option<Cache> {
        let program = std::env::current_exe().and_then(std::fs::metadata).ok()?;
        let cache = Cache {
            folder: crate::system::cache_directory()?.join("kernels"),
            compiler: format!("{} {:?}", program.len(), program.modified().ok()?),
        };
        std::fs::create_dir_all(&cache.folder).ok()?;
        let entries = std::fs::read_dir(&cache.folder).ok()?.flatten().filter(|entry| {
            entry.path().extension().is_some_and(|extension| extension == "kernel")
        });
        let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        if paths.len() > MAX_ENTRIES {
            paths.sort_by_cached_key(|path| {
                path.metadata().and_then(|metadata| metadata.modified()).ok()
            });
            paths[..MAX_ENTRIES / 2].iter().for_each(|path| _ = std::fs::remove_file(path));
        }
        Some(cache)
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(digest(format!("{} {key}", self.compiler)) + ".kernel")
    }

    /// An entry is a checksum of the rest, a line of JSON, and the code.
    pub fn get(&self, key: &str) -> Option<Kernel> {
        let bytes = std::fs::read(self.path(key)).ok()?;
        let (_, rest) = bytes
            .split_at_checked(digest("").len())
            .filter(|(checksum, rest)| *checksum == digest(rest).as_bytes())?;
        let (header, code) = rest.split_at(rest.iter().position(|byte| *byte == b'\n')? + 1);
        Some(Kernel { code: code.into(), ..serde_json::from_slice(header).ok()? })
    }

    pub fn put(&self, key: &str, kernel: &Kernel) {
        let rest =
            [serde_json::to_vec(kernel).unwrap_or_default(), b"\n".into(), kernel.code.clone()]
                .concat();
        _ = crate::system::files::write_together(&[(
            &self.path(key),
            &[digest(&rest).as_bytes(), &rest].concat(),
        )]);
    }
}
