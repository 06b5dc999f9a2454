// Größe, 行列, матрица
func.func @main(%A: memref<5x7xf64>, %B: memref<7x3xf64>, %C: memref<5x3xf64>) {
  hop.matmul %A, %B, %C {M_R = 2}
    : (memref<5x7xf64>, memref<7x3xf64>, memref<5x3xf64>)
  return
}
