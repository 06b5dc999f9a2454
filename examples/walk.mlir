// The product that docs/passes.md follows through the passes.

func.func @main(%A: memref<8x64xf64>, %B: memref<64x16xf64>, %C: memref<8x16xf64>) {
  hop.matmul %A, %B, %C {M_C = 4, K_C = 32, N_C = 8, M_R = 2, N_R = 4, K_U = 2}
    : (memref<8x64xf64>, memref<64x16xf64>, memref<8x16xf64>)
  return
}
