// Lowered code links against libc alone, whatever the target lacks.
// RUN: hopt-opt %s -hopt-all -convert-std-to-llvm | mlir-translate --mlir-to-llvmir -o %t.ll
// RUN: clang -O2 -w %t.ll %S/Inputs/caller.c -nodefaultlibs -lc -o %t && %t
// RUN: %if x86_64 %{ hopt-opt %s --cpu x86-64 -hopt-all -convert-std-to-llvm | mlir-translate --mlir-to-llvmir -o %t.ll %}
// RUN: clang -O0 -w %t.ll %S/Inputs/caller.c -nodefaultlibs -lc -o %t && %t

func.func @product(%A: memref<?x?xf64>, %B: memref<?x?xf64>, %C: memref<?x?xf64>) attributes {llvm.emit_c_interface} {
  hop.matmul %A, %B, %C : (memref<?x?xf64>, memref<?x?xf64>, memref<?x?xf64>)
  return
}

func.func @halves(%A: memref<9x9xf16>, %B: memref<9x9xbf16>, %C: memref<9x9xf32>) {
  hop.matmul %A, %A, %C : (memref<9x9xf16>, memref<9x9xf16>, memref<9x9xf32>)
  hop.matmul %B, %B, %C : (memref<9x9xbf16>, memref<9x9xbf16>, memref<9x9xf32>)
  return
}
