//! Writes results so that a file is never left half written.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::temporary::{self, Temporary};

/// Replaces none of the files until all are written in full.
pub fn write_together(files: &[(&Path, &[u8])]) -> Result<()> {
    let complaint = |path: &Path| format!("cannot write '{}'", path.display());
    let mut drafts = Vec::new();
    for (path, bytes) in files {
        drafts.extend(draft(path, bytes).with_context(|| complaint(path))?);
    }
    temporary::persist(drafts).or_else(|(error, target)| Err(error).context(complaint(&target)))
}

/// Refuses to write over an input, or twice to one file.
pub fn check_distinct<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let mut seen = Vec::new();
    for path in paths.into_iter().filter(|path| path.as_os_str() != "-") {
        let file = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        anyhow::ensure!(!seen.contains(&file), "'{}' is named for two files", path.display());
        seen.push(file);
    }
    Ok(())
}

/// Fails early where [`write_together`] is bound to fail.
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

/// A temporary file with the bytes, and the path that it is to replace.
fn draft(
    path: &Path,
    bytes: &[u8],
) -> std::io::Result<Option<(Temporary<NamedTempFile>, PathBuf)>> {
    let existing = fs::metadata(path).ok();
    // A device or a pipe cannot be replaced, and a dangling link has no contents to lose.
    if existing.as_ref().map_or(path.is_symlink(), |metadata| !metadata.is_file()) {
        return fs::write(path, bytes).map(|()| None);
    }
    let target =
        if existing.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    let directory = target.parent().unwrap_or(&target);
    fs::metadata(directory)?;
    let draft = Temporary::new(|| {
        tempfile::Builder::new()
            .permissions(fs::Permissions::from_mode(0o666))
            .tempfile_in(directory)
    })?;
    draft.as_file().write_all(bytes)?;
    if let Some(metadata) = existing {
        draft.as_file().set_permissions(metadata.permissions())?;
    }
    Ok(Some((draft, target)))
}
