//! Temporary files and folders, which go even when a signal ends the process.

use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::{NamedTempFile, TempDir};

static LIVE: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Whoever holds this is not interrupted by [`remove_all`].
fn live() -> MutexGuard<'static, Vec<PathBuf>> {
    LIVE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A file or a folder that removes itself.
pub struct Temporary<T> {
    // Fields are dropped in order, so it is listed for as long as it exists.
    inner: T,
    _listing: Listing,
}

struct Listing(PathBuf);

impl Drop for Listing {
    fn drop(&mut self) {
        live().retain(|path| *path != self.0);
    }
}

impl<T: AsRef<Path>> Temporary<T> {
    pub fn new(make: impl FnOnce() -> io::Result<T>) -> io::Result<Self> {
        let mut live = live();
        let inner = make()?;
        live.push(inner.as_ref().into());
        Ok(Temporary { _listing: Listing(inner.as_ref().into()), inner })
    }
}

impl<T> Deref for Temporary<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

pub fn folder() -> io::Result<Temporary<TempDir>> {
    Temporary::new(tempfile::tempdir)
}

/// Puts each file in the place of its target, and lets no signal come between two of them. A
/// failure comes with the target.
pub fn persist(
    files: Vec<(Temporary<NamedTempFile>, PathBuf)>,
) -> Result<(), (io::Error, PathBuf)> {
    let split = |(file, target): (Temporary<_>, _)| ((file.inner, target), file._listing);
    let (files, _listings): (Vec<(NamedTempFile, PathBuf)>, Vec<_>) =
        files.into_iter().map(split).unzip();
    let _uninterrupted = live();
    for (file, target) in files {
        file.persist(&target).map_err(|failure| (failure.error, target))?;
    }
    Ok(())
}

/// For a process that is about to end. No thread makes another after this.
pub fn remove_all() {
    let live = live();
    for path in live.iter() {
        // A child that the signal has not yet ended may add a file meanwhile.
        let remove =
            |_| std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path)).is_ok();
        _ = (0..3).any(remove);
    }
    std::mem::forget(live);
}
