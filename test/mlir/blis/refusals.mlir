// RUN: hopt-opt %s --cpu haswell -hopt -hopt-blis --split-input-file --verify-diagnostics > /dev/null

// expected-error @+2 {{the register tile M_R = 3, N_R = 16 conflicts with BLIS's f64 kernel for haswell, which is 6x8}}
func.func @conflict(%A: memref<64x64xf64>, %B: memref<64x64xf64>, %C: memref<64x64xf64>) {
  hop.matmul %A, %B, %C {M_R = 3, N_R = 16}
    : (memref<64x64xf64>, memref<64x64xf64>, memref<64x64xf64>)
  return
}

// -----

func.func @the_same_tile(%A: memref<64x64xf64>, %B: memref<64x64xf64>, %C: memref<64x64xf64>) {
  hop.matmul %A, %B, %C {M_R = 6, N_R = 8}
    : (memref<64x64xf64>, memref<64x64xf64>, memref<64x64xf64>)
  return
}

// -----

// expected-remark @+2 {{BLIS's kernel is not called: the loops do not end in a register tile}}
func.func @untiled(%A: memref<9x9xf64>, %B: memref<9x9xf64>, %C: memref<9x9xf64>) {
  hop.matmul %A, %B, %C
    : (memref<9x9xf64>, memref<9x9xf64>, memref<9x9xf64>)
  return
}
