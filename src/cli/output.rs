//! Writes results so that a file is never left half written.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};

/// Writes to standard error. If that fails, there is nowhere left to say so.
pub fn note(text: &str) {
    _ = std::io::stderr().write_all(text.as_bytes());
}

pub fn print(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
        .context("cannot write to standard output")
}

/// Writes a file or, for `-`, standard output.
pub fn write(path: &Path, text: &str) -> Result<()> {
    if path == Path::new("-") {
        return print(text);
    }
    replace(path, text.as_bytes()).with_context(|| format!("cannot write '{}'", path.display()))
}

/// Fails early where [`write`] is bound to fail.
pub fn check_writable(path: &Path) -> Result<()> {
    let check = || match path.parent().filter(|parent| *parent != Path::new("")) {
        _ if path.is_dir() => Err(std::io::ErrorKind::IsADirectory.into()),
        Some(directory) if !path.exists() => {
            fs::metadata(directory).and_then(|_| tempfile::tempfile_in(directory)).map(drop)
        }
        _ => Ok(()),
    };
    check().with_context(|| format!("cannot write '{}'", path.display()))
}

fn replace(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let existing = fs::metadata(path).ok();
    // A device or a pipe cannot be replaced, and a dangling link has no contents to lose.
    if existing.as_ref().map_or(path.is_symlink(), |metadata| !metadata.is_file()) {
        return fs::write(path, bytes);
    }
    let target =
        if existing.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    let directory = target.parent().unwrap_or(&target);
    fs::metadata(directory)?;
    let mut draft = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(directory)?;
    draft.as_file_mut().write_all(bytes)?;
    if let Some(metadata) = existing {
        draft.as_file().set_permissions(metadata.permissions())?;
    }
    draft.persist(target)?;
    Ok(())
}
