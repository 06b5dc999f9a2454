//! The shared libraries that hopt loads into this process, and the file that hopt itself is in.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use super::temporary;

/// The program, or the extension module, that has this code. Once it is replaced, there is none.
pub fn own_file() -> Option<PathBuf> {
    let here = own_file as *const () as usize;
    let file = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
        (start?..end?).contains(&here).then_some(PathBuf::from(&line[line.find('/')?..]))
    };
    String::from_utf8_lossy(&std::fs::read("/proc/self/maps").ok()?).lines().find_map(file)
}

/// LLVM's OpenMP runtime: the one that is loaded, or else the one beside hopt, or else the system's.
///
/// Its symbols stay local. It defines those of GCC's runtime too, and would take their place in a
/// library that is loaded later, such as PyTorch.
pub fn openmp() -> Option<&'static Library> {
    const NAME: &str = "libomp.so.5";
    static RUNTIME: LazyLock<Option<Library>> = LazyLock::new(|| {
        let beside = own_file().map(|file| (file.with_file_name(NAME), 0));
        let others = [NAME, "libomp.so"].map(|name| (name.into(), 0));
        let mut all = [(NAME.into(), libc::RTLD_NOLOAD)].into_iter().chain(beside).chain(others);
        all.find_map(|(path, flags): (PathBuf, _)| unsafe {
            Library::open(Some(&path), RTLD_NOW | RTLD_LOCAL | flags).ok()
        })
    });
    RUNTIME.as_ref()
}

/// Loads the file that is at `path` now. By its own name, the loader would give an earlier file of
/// that name for as long as it has that one open.
///
/// # Safety
///
/// The library's constructors and destructors run.
pub unsafe fn open_anew(path: &Path) -> Result<Library> {
    let folder = temporary::folder().context("cannot make a temporary folder")?;
    let link = folder.path().join(path.file_name().unwrap_or_default());
    std::os::unix::fs::symlink(std::path::absolute(path)?, &link)?;
    unsafe { Library::open(Some(&link), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
        let reason = error.to_string();
        anyhow::anyhow!("{}", reason.trim_start_matches(&format!("{}: ", link.display())))
    })
}
