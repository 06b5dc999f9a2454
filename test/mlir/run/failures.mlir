// Each failure is a message and exit status 1.

// RUN: hopt-opt %s -hopt | sed 's/arith.addf/arith.subf/' | not hopt-run -e product --verify 2>&1 | FileCheck %s --check-prefix=WRONG
// WRONG: error: verification failed: in C, 15 cells are past what rounding allows; the first, at [0, 0], is

// RUN: not hopt-run %s 2>&1 | FileCheck %s --check-prefix=ENTRY
// ENTRY: error: the entry point 'main' is not a function of this module; choose one with -e: product

// RUN: not hopt-run %s -e product -entry-point-result=i32 2>&1 | FileCheck %s --check-prefix=RESULT
// RESULT: error: -entry-point-result is i32, but 'product' does not return that type

// RUN: not hopt-run %s -e product -shared-libs=%t.so 2>&1 | FileCheck %s --check-prefix=LIBRARY
// LIBRARY: error: cannot load the shared library

// RUN: hopt-opt %s --cpu %if x86_64 %{ neoverse-n1 %} %else %{ haswell %} -hopt-all -convert-std-to-llvm | not hopt-run -e product 2>&1 | FileCheck %s --check-prefix=CPU
// CPU: error: the code is for {{.*}}, and needs {{.*}}, which this CPU ({{.*}}) lacks
func.func @product(%A: memref<5x7xf64>, %B: memref<7x3xf64>, %C: memref<5x3xf64>) {
  hop.matmul %A, %B, %C
    : (memref<5x7xf64>, memref<7x3xf64>, memref<5x3xf64>)
  return
}

// RUN: not hopt-run %s -e missing_symbol 2>&1 | FileCheck %s --check-prefix=SYMBOL
// SYMBOL: error: the symbol 'nowhere' is not defined
func.func private @nowhere()
func.func @missing_symbol() {
  call @nowhere() : () -> ()
  return
}

// RUN: not hopt-run %s -e too_much_memory 2>&1 | FileCheck %s --check-prefix=MEMORY
// MEMORY: error: out of memory
func.func private @printMemrefF64(memref<*xf64>)
func.func @too_much_memory() {
  %huge = memref.alloc() : memref<1000000000000000xf64>
  %unranked = memref.cast %huge : memref<1000000000000000xf64> to memref<*xf64>
  call @printMemrefF64(%unranked) : (memref<*xf64>) -> ()
  return
}

// RUN: not hopt-run %s -e sizes_disagree 2>&1 | FileCheck %s --check-prefix=SIZES
func.func @sizes_disagree(%A: memref<5x7xf64>, %B: memref<6x3xf64>, %C: memref<5x3xf64>) {
  %a = memref.cast %A : memref<5x7xf64> to memref<5x?xf64>
  // SIZES: failures.mlir:[[@LINE+1]]:3: error: 'hop.matmul' op has mismatched sizes: the columns of A and the rows of B
  hop.matmul %a, %B, %C : (memref<5x?xf64>, memref<6x3xf64>, memref<5x3xf64>)
  return
}
