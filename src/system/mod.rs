//! What hopt asks of the operating system: files, libraries, signals and clocks.

pub mod deadline;
pub mod files;
#[allow(unsafe_code)]
pub mod libraries;
#[allow(unsafe_code)]
pub mod process;
pub mod temporary;

use std::path::PathBuf;

use sha2::{Digest, Sha256};

/// Where hopt keeps what can be made again.
pub fn cache_directory() -> Option<PathBuf> {
    let given =
        std::env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    Some(given.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("hopt"))
}

/// 128 bits of the text's SHA-256, in hexadecimal.
pub fn digest(text: impl AsRef<[u8]>) -> String {
    Sha256::digest(text)[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}
