//! A model's library, loaded into this process. `runtime/model.h` has its types.

use std::ffi::{CStr, c_char};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hopt_graph::Kind;
use libloading::os::unix::Library;
use object::{Object, ObjectKind};

use super::blueprint::{Axis, Described};
use super::engine::{Engine, Refusal, Tensor};
use crate::system::{libraries, process};

#[repr(C)]
struct StatedAxis {
    name: *const c_char,
    least: i64,
    most: i64,
}

#[repr(C)]
struct StatedPort {
    name: *const c_char,
    kind: *const c_char,
    cell_bytes: i64,
    rank: i64,
    axes: *const StatedAxis,
    growing_axis: i64,
    partner: i64,
}

#[repr(C)]
struct Description {
    version: i64,
    counts: [i64; 2],
    ports: [*const StatedPort; 2],
}

pub struct Linked {
    ports: [Vec<Described>; 2],
    shapes: unsafe extern "C" fn(*const Tensor, *mut Tensor, *mut i64) -> i32,
    run: unsafe extern "C" fn(*const Tensor, *const Tensor, *mut u8, i64) -> i32,
    message: unsafe extern "C" fn(i32) -> *const c_char,
    threads: usize,
    _library: Library,
}

unsafe fn text(start: *const c_char) -> String {
    unsafe { CStr::from_ptr(start) }.to_string_lossy().into()
}

unsafe fn described(port: &StatedPort) -> Result<Described> {
    let axis = |&StatedAxis { name, least, most }: &StatedAxis| Axis {
        name: unsafe { text(name) },
        is_dimension: false,
        least,
        most,
        typical: least,
    };
    let (name, kind) = unsafe { (text(port.name), text(port.kind)) };
    let axes = unsafe { std::slice::from_raw_parts(port.axes, port.rank as usize) };
    Ok(Described {
        kind: Kind::named(&kind)
            .with_context(|| format!("'{name}' has the unknown type {kind}"))?,
        name,
        axes: axes.iter().map(axis).collect(),
        growth: usize::try_from(port.growing_axis).ok().zip(usize::try_from(port.partner).ok()),
    })
}

/// What its functions are named after, and whether it needs OpenMP. The loader would crash on a file
/// that is cut short, and that fails here.
fn inspect(path: &Path) -> Result<(String, bool)> {
    const NOT_SHARED: &str = "it is damaged, or is not a shared library";
    let contents = object::ReadCache::new(std::fs::File::open(path)?);
    let file = object::File::parse(&contents).ok().filter(|it| it.kind() == ObjectKind::Dynamic);
    let file = file.context(NOT_SHARED)?;
    let exports = file.exports().context(NOT_SHARED)?;
    let names = Vec::from_iter(exports.iter().filter_map(|it| str::from_utf8(it.name()).ok()));
    let has_all = |prefix: &&str| {
        let endings = ["shapes", "run", "message", "set_threads"];
        endings.iter().all(|ending| names.contains(&format!("{prefix}_{ending}").as_str()))
    };
    let prefix = names.iter().filter_map(|name| name.strip_suffix("_describe")).find(has_all);
    let prefix = prefix.context(
        "it has no function NAME_describe, so it is not a library that this hopt has built of a model \
         for a CPU",
    )?;
    let imports = file.imports().context(NOT_SHARED)?;
    Ok((prefix.into(), imports.iter().any(|import| import.name().starts_with(b"omp_"))))
}

impl Linked {
    /// With `threads`, all later calls of the library use at most so many.
    ///
    /// # Safety
    ///
    /// A library that has a model's functions must be one that hopt has built.
    pub unsafe fn open(path: &Path, threads: Option<i32>) -> Result<Linked> {
        let (prefix, has_threads) = inspect(path)?;
        has_threads.then(libraries::openmp);
        let name = |ending: &str| format!("{prefix}_{ending}").into_bytes();
        unsafe {
            let library = libraries::open_anew(path)?;
            let describe =
                library.get::<unsafe extern "C" fn() -> *const Description>(&name("describe"))?;
            let Description { version, counts, ports } = &*describe();
            ensure!(*version >= 1, "its description has the unknown version {version}");
            let [inputs, outputs] = [0, 1].map(|side| {
                let all = std::slice::from_raw_parts(ports[side], counts[side] as usize);
                all.iter().map(|port| described(port)).collect::<Result<Vec<_>>>()
            });
            if let Some(count) = threads {
                library.get::<unsafe extern "C" fn(i32) -> i32>(&name("set_threads"))?(count);
            }
            Ok(Linked {
                ports: [inputs?, outputs?],
                shapes: *library.get(&name("shapes"))?,
                run: *library.get(&name("run"))?,
                message: *library.get(&name("message"))?,
                threads: if has_threads { process::cores() } else { 1 },
                _library: library,
            })
        }
    }

    fn outcome(&self, status: i32) -> Result<(), Refusal> {
        Refusal::of(status.into(), || unsafe { text((self.message)(status)) })
    }
}

impl Engine for Linked {
    fn ports(&self) -> [&[Described]; 2] {
        self.ports.each_ref().map(Vec::as_slice)
    }

    fn threads(&self) -> usize {
        self.threads
    }

    fn shapes(&self, inputs: &[Tensor], outputs: &mut [Tensor]) -> Result<i64, Refusal> {
        assert_eq!([inputs.len(), outputs.len()], self.ports().map(<[_]>::len));
        let mut bytes = 0;
        // SAFETY: a query follows no tensor's pointer, and there is a tensor for each port.
        let status =
            unsafe { (self.shapes)(inputs.as_ptr(), outputs.as_mut_ptr(), &raw mut bytes) };
        self.outcome(status).map(|()| bytes)
    }

    unsafe fn run(
        &self,
        inputs: &[Tensor],
        outputs: &[Tensor],
        workspace: &mut [u8],
    ) -> Result<(), Refusal> {
        assert_eq!([inputs.len(), outputs.len()], self.ports().map(<[_]>::len));
        let (start, bytes) = (workspace.as_mut_ptr(), workspace.len() as i64);
        self.outcome(unsafe { (self.run)(inputs.as_ptr(), outputs.as_ptr(), start, bytes) })
    }
}
