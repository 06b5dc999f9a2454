//! Links the module, and puts LLVM's OpenMP runtime where maturin takes it into the wheel.

use std::env;
use std::path::PathBuf;

fn main() {
    // The interpreter may end while a thread compiles, so LLVM's globals must never be destroyed.
    println!("cargo:rustc-cdylib-link-arg=-Wl,--wrap=__cxa_atexit");

    const NAME: &str = "libomp.so.5";
    let llvm = env::var_os("MLIR_SYS_220_PREFIX").map_or("/usr/lib/llvm-22".into(), PathBuf::from);
    let source = llvm.join("lib").join(NAME);
    println!("cargo:rerun-if-env-changed=MLIR_SYS_220_PREFIX");
    println!("cargo:rerun-if-changed={}", source.display());
    let target = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join(NAME);
    if let Err(error) = std::fs::copy(&source, target) {
        eprintln!("cannot copy {}: {error}; run scripts/setup.sh", source.display());
        std::process::exit(1);
    }
}
