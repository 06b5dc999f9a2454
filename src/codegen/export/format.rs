//! The kinds of file that can be built, and the system's linker.

use std::ffi::{CString, OsString};
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use ar_archive_writer::{ArchiveKind, DEFAULT_OBJECT_READER, NewArchiveMember};
use hopt_passes::machine::Isa;

use crate::codegen::llvm::{self, Output};
use crate::codegen::target;
use crate::system::{libraries, temporary};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Shared,
    Static,
    Object,
    Assembly,
    Ir,
    Ptx,
}

impl Format {
    pub fn of(path: &Path) -> Result<Format> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let unversioned =
            name.trim_end_matches(|letter: char| letter == '.' || letter.is_ascii_digit());
        Ok(match path.extension().and_then(|extension| extension.to_str()) {
            _ if unversioned.ends_with(".so") => Format::Shared,
            Some("a") => Format::Static,
            Some("o") => Format::Object,
            Some("s") => Format::Assembly,
            Some("ll") => Format::Ir,
            Some("ptx") => Format::Ptx,
            _ => bail!(
                "'{}' must end in .so, .a, .o, .s, .ll or .ptx, which says what to build",
                path.display()
            ),
        })
    }

    pub fn is_binary(self) -> bool {
        !matches!(self, Format::Assembly | Format::Ir | Format::Ptx)
    }

    /// Whether it can be made of several object files.
    pub fn is_library(self) -> bool {
        matches!(self, Format::Shared | Format::Static)
    }

    pub(super) fn output(self) -> Output {
        match self {
            Format::Assembly => Output::Assembly,
            Format::Ir => Output::Ir,
            _ => Output::Object,
        }
    }

    pub(super) fn package(
        self,
        mut parts: Vec<Vec<u8>>,
        needs: &Needs,
        linker: &Linker,
    ) -> Result<Vec<u8>> {
        match self {
            Format::Shared => linker.link(parts, needs),
            Format::Static => {
                let member = |(at, object)| {
                    NewArchiveMember::new(object, &DEFAULT_OBJECT_READER, format!("hopt{at}.o"))
                };
                let members: Vec<_> = parts.iter().enumerate().map(member).collect();
                let mut archive = Cursor::new(Vec::new());
                ar_archive_writer::write_archive_to_stream(
                    &mut archive,
                    &members,
                    ArchiveKind::Gnu,
                    false,
                    None,
                )?;
                Ok(archive.into_inner())
            }
            _ => Ok(parts.swap_remove(0)),
        }
    }
}

/// What some object files need from elsewhere.
#[derive(Default)]
pub struct Needs {
    pub has_threads: bool,
    /// What the program has to define.
    pub foreign: Vec<String>,
}

impl Needs {
    /// `declared` are the symbols that the input named.
    pub fn of(objects: &[Vec<u8>], format: Format, declared: &[CString]) -> Result<Needs> {
        let mut needs = Needs::default();
        for object in objects.iter().filter(|_| format.is_binary()) {
            for symbol in llvm::undefined_symbols(object)? {
                let name = symbol.to_string_lossy();
                // No program defines the code generator's own routines, so the link has to find them.
                let is_linked = name.starts_with("hopt.")
                    || format == Format::Shared
                        && name.starts_with("__")
                        && !declared.contains(&symbol);
                if name.starts_with("__kmpc_")
                    || ["omp_get_max_threads", "omp_set_num_threads"].contains(&&*name)
                {
                    needs.has_threads = true;
                } else if !is_linked && !llvm::is_in_c_library(&symbol) {
                    needs.foreign.push(name.into());
                }
            }
        }
        Ok(needs)
    }
}

/// A C compiler's driver, which knows where the target's libc is.
pub struct Linker {
    program: OsString,
    /// The name with its major version, for a library that has one.
    soname: Option<String>,
}

impl Linker {
    pub fn new(given: Option<OsString>, isa: Isa, output: &Path) -> Linker {
        let architecture = target::architecture(isa);
        let is_native = architecture == target::architecture(target::host().isa);
        let usual = if is_native { "cc".into() } else { format!("{architecture}-linux-gnu-gcc") };
        let name = output.file_name().unwrap_or_default().to_string_lossy();
        let major = name
            .rsplit_once(".so.")
            .and_then(|(stem, version)| Some(format!("{stem}.so.{}", version.split('.').next()?)));
        Linker { program: given.unwrap_or(usual.into()), soname: major }
    }

    /// Fails if the library would not load into a program that defines `needs.foreign`.
    fn link(&self, objects: Vec<Vec<u8>>, needs: &Needs) -> Result<Vec<u8>> {
        let folder = temporary::folder().context("cannot make a temporary folder")?;
        // Each is freed once it is written, since a model's weights may be large.
        let write = |(at, object): (usize, Vec<u8>)| {
            let path = folder.path().join(format!("{at}.o"));
            std::fs::write(&path, object).context("cannot write a temporary file").map(|()| path)
        };
        let objects: Vec<PathBuf> =
            objects.into_iter().enumerate().map(write).collect::<Result<_>>()?;
        let library = folder.path().join("library.so");
        let stand_ins = needs.foreign.iter().map(|symbol| format!("--defsym=\"{symbol}\"=0"));
        self.run(&objects, &library, needs, stand_ins.chain(["--no-undefined".into()]))?;
        if !needs.foreign.is_empty() {
            self.run(&objects, &library, needs, [])?;
        }
        std::fs::read(&library)
            .with_context(|| format!("the linker '{}' wrote no library", self.program.display()))
    }

    fn run(
        &self,
        objects: &[PathBuf],
        library: &Path,
        needs: &Needs,
        flags: impl IntoIterator<Item = String>,
    ) -> Result<()> {
        let (name, mut command) = (self.program.display(), Command::new(&self.program));
        command.args(["-shared", "-Wl,--as-needed", "-o"]).arg(library).args(objects);
        command.args(self.soname.iter().flat_map(|name| ["-Xlinker", "-soname", "-Xlinker", name]));
        command.args(flags.into_iter().flat_map(|flag| ["-Xlinker".into(), flag]));
        // A wheel has its own OpenMP runtime.
        let beside =
            libraries::own_file().filter(|_| needs.has_threads).map(|it| it.with_file_name(""));
        command.args(beside.iter().flat_map(|folder| ["-L".as_ref(), folder.as_os_str()]));
        command.arg("-lm").args(needs.has_threads.then_some("-l:libomp.so.5"));
        let outcome = command.output().with_context(|| {
            format!("cannot run the linker '{name}'; install it, name another with --linker, or build a .a or .o")
        })?;
        let complaint = String::from_utf8_lossy(&outcome.stderr);
        ensure!(outcome.status.success(), "the linker '{name}' failed:\n{}", complaint.trim_end());
        Ok(())
    }
}
