//! Finds BLAS libraries at run time, sets each up to be at its best, and calls it.
//!
//! The signatures here are those of the Fortran BLAS with 32-bit integers, of MKL's JIT, and
//! of libxsmm 1 and 2.

use std::ffi::{CStr, c_char, c_int};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hopt_passes::ir::Scalar;
use hopt_passes::machine::{Machine, Vectors};
use libloading::Library;

use super::operands::Operands;
use super::race::{Contender, Kind, Repeat};
use crate::execute::memory::Array;

/// Each library, and the files that it may be in.
const BLAS: [(&str, Kind, &[&str]); 3] = [
    ("MKL", Kind::Baseline, &["libmkl_rt.so.3", "libmkl_rt.so.2", "libmkl_rt.so"]),
    ("OpenBLAS", Kind::Baseline, &["libopenblas.so.0"]),
    ("BLIS", Kind::Other, &["libblis.so.4"]),
];

const BLIS_KERNELS: &str = "BLIS_ARCH_TYPE";

/// The kernels that libxsmm and MKL generate are meant for products up to about this size.
const MAX_SMALL_OPERATIONS: f64 = 2.0 * 128.0 * 128.0 * 128.0;

pub struct Peer {
    pub name: &'static str,
    pub version: String,
    kind: Kind,
    library: &'static Library,
}

#[derive(Default)]
pub struct Peers {
    pub blas: Vec<Peer>,
    pub xsmm: Option<Peer>,
    /// For each library that could not be loaded, why not.
    pub complaints: Vec<String>,
}

/// Where `scripts/peers.sh` installs.
pub fn default_directory() -> Option<PathBuf> {
    Some(crate::system::cache_directory()?.join("peers"))
}

/// What makes each library use its best kernels for the target, and no others. Left to itself,
/// BLIS falls back to slow ones on any CPU that is newer than it is.
fn settings(machine: &Machine, threads: i64) -> Vec<(&'static str, String)> {
    let is_zen = machine.name.starts_with("znver");
    let kernels = match machine.isa.vectors {
        Vectors::Avx512 => Some(("AVX512", "SkylakeX", "skx")),
        Vectors::Avx2 if is_zen => Some(("AVX2", "Zen", "zen3")),
        Vectors::Avx2 => Some(("AVX2", "Haswell", "haswell")),
        Vectors::Sse2 => Some(("SSE4_2", "Nehalem", "penryn")),
        Vectors::Neon => None,
    };
    let mut settings = vec![
        ("MKL_THREADING_LAYER", if threads > 1 { "INTEL" } else { "SEQUENTIAL" }.into()),
        // Idle threads sleep within a few milliseconds, so that they do not slow the next contender.
        ("KMP_BLOCKTIME", "5".into()),
        ("OPENBLAS_THREAD_TIMEOUT", "23".into()),
    ];
    settings.extend(
        ["MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS"]
            .map(|name| (name, threads.to_string())),
    );
    if let Some((mkl, openblas, blis)) = kernels {
        settings.extend([("OPENBLAS_CORETYPE", openblas.into()), (BLIS_KERNELS, blis.into())]);
        if machine.isa.vectors != crate::codegen::target::host().isa.vectors {
            let xsmm = if machine.isa.vectors == Vectors::Avx2 { "hsw" } else { "wsm" };
            settings
                .extend([("MKL_ENABLE_INSTRUCTIONS", mkl.into()), ("LIBXSMM_TARGET", xsmm.into())]);
        }
    }
    settings
}

fn symbol<T: Copy>(library: &Library, name: &str) -> Option<T> {
    unsafe { library.get::<T>(name.as_bytes()) }.ok().map(|symbol| *symbol)
}

fn version(library: &Library) -> String {
    let mut buffer = [0; 256];
    let text = if let Some(write) =
        symbol::<unsafe extern "C" fn(*mut c_char, c_int)>(library, "MKL_Get_Version_String")
    {
        unsafe { write(buffer.as_mut_ptr(), 255) };
        buffer.as_ptr()
    } else {
        let names = ["openblas_get_config", "bli_info_get_version_str"];
        let get = names
            .iter()
            .find_map(|name| symbol::<unsafe extern "C" fn() -> *const c_char>(library, name));
        get.map_or(buffer.as_ptr(), |get| unsafe { get() })
    };
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy();
    let mut words = text.split([' ', '-']);
    words
        .find(|word| word.contains('.') && word.starts_with(|first: char| first.is_ascii_digit()))
        .unwrap_or_default()
        .into()
}

fn version_in_name(path: &Path) -> String {
    let file = std::fs::canonicalize(path).unwrap_or(path.into());
    file.to_string_lossy()
        .rsplit_once(".so.")
        .map(|(_, version)| version.into())
        .unwrap_or_default()
}

impl Peers {
    /// Looks in `directory` and its `lib`, and then where the system does. It sets variables that
    /// the environment lacks, so no other thread may be running.
    pub fn find(directory: Option<&Path>, machine: &Machine, threads: i64) -> Peers {
        let mut settings = settings(machine, threads);
        settings.retain(|(name, _)| std::env::var_os(name).is_none());
        settings.iter().for_each(|(name, value)| unsafe { std::env::set_var(name, value) });
        let mut complaints = Vec::new();
        let mut open = |(name, kind, files): (&'static str, Kind, &[&str])| {
            let places = directory
                .into_iter()
                .flat_map(|directory| [directory.join("lib"), directory.into()]);
            let mut reason = "was not found; scripts/peers.sh installs it".to_owned();
            for path in places
                .chain([PathBuf::new()])
                .flat_map(|place| files.iter().map(move |file| place.join(file)))
            {
                match unsafe { Library::new(&path) } {
                    Ok(library) => {
                        // It stays loaded, since its threads may outlive any handle.
                        let library = Box::leak(Box::new(library));
                        let version = if name == "libxsmm" {
                            version_in_name(&path)
                        } else {
                            version(library)
                        };
                        return Some(Peer { name, kind, version, library });
                    }
                    Err(error) if path.exists() => reason = format!("cannot be loaded: {error}"),
                    Err(_) => {}
                }
            }
            complaints.push(format!("{name} {reason}"));
            None
        };
        let xsmm = (threads == 1)
            .then(|| open(("libxsmm", Kind::Other, &["libxsmm.so.2", "libxsmm.so.1"])))
            .flatten();
        let blas: Vec<Peer> = BLAS.into_iter().filter_map(open).collect();
        // Before 1.0, BLIS reads the name as the number 0, which stands for AVX-512.
        let is_old = blas.iter().any(|peer| peer.name == "BLIS" && peer.version.starts_with("0."));
        if is_old && settings.iter().any(|(name, _)| *name == BLIS_KERNELS) {
            unsafe { std::env::remove_var(BLIS_KERNELS) };
        }
        Peers { blas, xsmm, complaints }
    }

    /// The baselines, each with its plain GEMM alone.
    pub fn plain_gemms<'a>(&self, operands: &'a Operands) -> Vec<Contender<'a>> {
        let mut all = self.contenders(operands);
        all.retain(|peer| peer.kind == Kind::Baseline);
        all.iter_mut().for_each(|peer| peer.ways.truncate(1));
        all
    }

    pub fn contenders<'a>(&self, operands: &'a Operands) -> Vec<Contender<'a>> {
        let enter = |peer: &Peer, ways: Vec<Repeat<'a>>| {
            (!ways.is_empty()).then(|| Contender {
                name: peer.name.into(),
                kind: peer.kind,
                work: operands,
                compile_seconds: None,
                ways,
            })
        };
        let blas = self.blas.iter().filter_map(|peer| match operands.element {
            Scalar::F64 => enter(peer, blas_ways(peer.library, 'd', 1.0_f64, operands)),
            _ => enter(peer, blas_ways(peer.library, 's', 1.0_f32, operands)),
        });
        let xsmm =
            self.xsmm.as_ref().filter(|_| operands.shape.operations() <= MAX_SMALL_OPERATIONS);
        blas.chain(
            xsmm.and_then(|peer| {
                enter(peer, xsmm_way(peer.library, operands).into_iter().collect())
            }),
        )
        .collect()
    }
}

type Int = *const c_int;
type Cells = *mut u8;
type Gemm<T> = unsafe extern "C" fn(
    *const u8,
    *const u8,
    Int,
    Int,
    Int,
    *const T,
    Cells,
    Int,
    Cells,
    Int,
    *const T,
    Cells,
    Int,
);
type Gemv<T> = unsafe extern "C" fn(
    *const u8,
    Int,
    Int,
    *const T,
    Cells,
    Int,
    Cells,
    Int,
    *const T,
    Cells,
    Int,
);

fn arguments(operands: &Operands) -> ([Cells; 3], [c_int; 3]) {
    let shape = operands.shape;
    (
        operands.arrays.each_ref().map(|array| array.view.start()),
        [shape.m, shape.n, shape.k].map(|size| size as c_int),
    )
}

/// GEMM, GEMV where one operand is a vector, and MKL's generated kernel for a small product. They are
/// column-major, so they compute `C' += B' A'`.
fn blas_ways<'a, T: Copy + 'a>(
    library: &Library,
    prefix: char,
    one: T,
    operands: &'a Operands,
) -> Vec<Repeat<'a>> {
    assert_eq!(operands.transposed, [false; 2]);
    let ([a, b, c], [m, n, k]) = arguments(operands);
    let mut ways: Vec<Repeat<'a>> = Vec::new();
    if let Some(gemm) = symbol::<Gemm<T>>(library, &format!("{prefix}gemm_")) {
        let call =
            move |_| unsafe { gemm(&b'N', &b'N', &n, &m, &k, &one, b, &n, a, &k, &one, c, &n) };
        ways.push(Box::new(move |calls| (0..calls).for_each(call)));
    }
    if let Some(gemv) =
        symbol::<Gemv<T>>(library, &format!("{prefix}gemv_")).filter(|_| m == 1 || n == 1)
    {
        let (order, rows, columns, matrix, vector) =
            if m == 1 { (b'N', n, k, b, a) } else { (b'T', k, m, a, b) };
        let call = move |_| unsafe {
            gemv(&order, &rows, &columns, &one, matrix, &rows, vector, &1, &one, c, &1)
        };
        ways.push(Box::new(move |calls| (0..calls).for_each(call)));
    }
    ways.extend(mkl_jit_way(library, prefix, one, operands));
    ways
}

fn mkl_jit_way<'a, T: Copy>(
    library: &Library,
    prefix: char,
    one: T,
    operands: &'a Operands,
) -> Option<Repeat<'a>> {
    type Create<T> = unsafe extern "C" fn(
        *mut Cells,
        c_int,
        c_int,
        c_int,
        c_int,
        c_int,
        c_int,
        T,
        c_int,
        c_int,
        T,
        c_int,
    ) -> c_int;
    type Kernel = unsafe extern "C" fn(Cells, Cells, Cells, Cells);
    const ROW_MAJOR: c_int = 101;
    const AS_IT_IS: c_int = 111;
    const FAILURE: c_int = 2;
    let create: Create<T> = symbol(library, &format!("mkl_cblas_jit_create_{prefix}gemm"))
        .filter(|_| operands.shape.operations() <= MAX_SMALL_OPERATIONS)?;
    let get: unsafe extern "C" fn(Cells) -> Option<Kernel> =
        symbol(library, &format!("mkl_jit_get_{prefix}gemm_ptr"))?;
    let (([a, b, c], [m, n, k]), mut jitter) = (arguments(operands), std::ptr::null_mut());
    let status = unsafe {
        create(&raw mut jitter, ROW_MAJOR, AS_IT_IS, AS_IT_IS, m, n, k, one, k, n, one, n)
    };
    let kernel = (status != FAILURE).then(|| unsafe { get(jitter) })??;
    Some(Box::new(move |calls| (0..calls).for_each(|_| unsafe { kernel(jitter, a, b, c) })))
}

/// The kernel is generated beforehand, as hopt's is.
fn xsmm_way<'a>(library: &Library, operands: &'a Operands) -> Option<Repeat<'a>> {
    #[repr(C)]
    struct GemmShape([c_int; 10]);
    type Kernel = unsafe extern "C" fn(*const Cells);
    let Some(dispatch) = symbol::<unsafe extern "C" fn(GemmShape, u32, u32) -> Option<Kernel>>(
        library,
        "libxsmm_dispatch_gemm",
    ) else {
        return old_xsmm_way(library, operands);
    };
    let ([a, b, c], [m, n, k]) = arguments(operands);
    let ty = c_int::from(operands.element == Scalar::F32);
    let kernel = unsafe { dispatch(GemmShape([n, m, k, n, k, n, ty, ty, ty, ty]), 0, 0) }?;
    // Four pointers of state, then six for each matrix.
    let mut parameters = [std::ptr::null_mut(); 22];
    (parameters[4], parameters[10], parameters[16]) = (b, a, c);
    Some(Box::new(move |calls| (0..calls).for_each(|_| unsafe { kernel(parameters.as_ptr()) })))
}

/// Null pointers ask for tight leading dimensions and factors of 1.
fn old_xsmm_way<'a>(library: &Library, operands: &'a Operands) -> Option<Repeat<'a>> {
    type Kernel = unsafe extern "C" fn(Cells, Cells, Cells);
    type Dispatch = unsafe extern "C" fn(
        c_int,
        c_int,
        c_int,
        Int,
        Int,
        Int,
        Int,
        Int,
        Int,
        Int,
    ) -> Option<Kernel>;
    let name =
        if operands.element == Scalar::F64 { "libxsmm_dmmdispatch" } else { "libxsmm_smmdispatch" };
    let (([a, b, c], [m, n, k]), null) = (arguments(operands), std::ptr::null());
    let kernel = unsafe {
        symbol::<Dispatch>(library, name)?(n, m, k, null, null, null, null, null, &0, &0)
    }?;
    Some(Box::new(move |calls| (0..calls).for_each(|_| unsafe { kernel(b, a, c) })))
}

/// The GEMM of a library that `hopt build --blas` wrote.
pub(super) fn built_blas<'a>(path: &Path, operands: &'a Operands) -> Result<Contender<'a>> {
    let library = unsafe { Library::new(std::path::absolute(path)?) };
    let library =
        Box::leak(Box::new(library.with_context(|| format!("cannot load '{}'", path.display()))?));
    let mut ways = match operands.element {
        Scalar::F64 => blas_ways(library, 'd', 1.0_f64, operands),
        _ => blas_ways(library, 's', 1.0_f32, operands),
    };
    ways.truncate(1);
    anyhow::ensure!(!ways.is_empty(), "'{}' has no sgemm_ or dgemm_", path.display());
    Ok(Contender {
        name: "hopt BLAS".into(),
        kind: Kind::Hopt,
        work: operands,
        compile_seconds: None,
        ways,
    })
}

/// The routine `entry(arrays, scalars)` of a library that was compiled for these arguments.
pub(super) fn plain_routine<'a>(
    path: &Path,
    arrays: &'a [Array],
    scalars: &'a [f64],
) -> Result<Repeat<'a>> {
    let library = Box::leak(Box::new(unsafe { Library::new(path) }?));
    let entry: unsafe extern "C" fn(*const *mut u8, *const f64) =
        symbol(library, "entry").context("it has no routine")?;
    let starts = Vec::from_iter(arrays.iter().map(|array| array.view.start()));
    Ok(Box::new(move |calls| {
        (0..calls).for_each(|_| unsafe { entry(starts.as_ptr(), scalars.as_ptr()) })
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_that_the_host_lacks_holds_no_peer_back() {
        use hopt_passes::machine::Feature;
        let host = crate::codegen::target::host();
        let richer = Machine { isa: host.isa.with(&Feature::ALL), ..host };
        assert_eq!(settings(&richer, 1), settings(&host, 1));
    }
}
