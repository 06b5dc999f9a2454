//! Compiles runtime/ and the additions to MLIR's C API, and links the BLIS archive that runtime/ calls.

use std::env;
use std::path::{Path, PathBuf};

fn main() {
    println!("cargo:rerun-if-changed=runtime");
    println!("cargo:rerun-if-env-changed=BLIS_INCLUDE_DIR");
    println!("cargo:rerun-if-env-changed=BLIS_LIB_DIR");
    compile_mlir_extras();
    let mut runtime = cc::Build::new();
    let files = ["blis", "guard", "memref", "print", "symbols", "timers"]
        .map(|name| format!("runtime/{name}.c"));
    // A memref arrives as all its fields, used or not.
    runtime.files(files).flag("-Wno-unused-parameter");

    // It is not linked here, but goes whole into each library for a GPU.
    let cuda = cc::Build::new()
        .file("runtime/cuda.c")
        .opt_level(2)
        .debug(false)
        .pic(true)
        .compile_intermediates();
    println!("cargo:rustc-env=HOPT_CUDA_RUNTIME={}", cuda[0].display());

    let has_blis = env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "x86_64");
    if has_blis {
        let include =
            directory("BLIS_INCLUDE_DIR", "/usr/include/x86_64-linux-gnu/blis-serial", "blis.h");
        runtime.flag("-isystem").flag(include);
    }
    runtime.compile("hopt_runtime");
    if has_blis {
        // The shared library hides the micro-kernels.
        let libraries =
            directory("BLIS_LIB_DIR", "/usr/lib/x86_64-linux-gnu/blis-serial", "libblis.a");
        println!("cargo:rustc-link-search=native={}", libraries.display());
        println!("cargo:rustc-link-lib=static=blis");
    }
}

fn compile_mlir_extras() {
    const SOURCE: &str = "src/mlir/extras.cpp";
    println!("cargo:rerun-if-changed={SOURCE}");
    let llvm = directory("MLIR_SYS_220_PREFIX", "/usr/lib/llvm-22", "include/mlir/Pass/Pass.h");
    (cc::Build::new().cpp(true).std("c++17").file(SOURCE))
        .flags(["-fno-exceptions", "-fno-rtti", "-isystem"])
        .flag(llvm.join("include"))
        .define("NDEBUG", None)
        // It only forwards calls, and MLIR's headers are slow to optimize.
        .opt_level(0)
        .debug(false)
        .compile("hopt_mlir_extras");
}

fn directory(variable: &str, default: &str, file: &str) -> PathBuf {
    let directory = env::var_os(variable).map_or(default.into(), PathBuf::from);
    if !Path::new(&directory).join(file).exists() {
        eprintln!("{} has no {file}: run scripts/setup.sh, or set {variable}", directory.display());
        std::process::exit(1);
    }
    directory
}
