// RUN: hopt-opt %s -hopt-all --split-input-file --verify-diagnostics > /dev/null

func.func @huge_coefficients(%A: memref<?x?xf32>, %B: memref<?x?xf32>, %C: memref<?x?xf32>) {
  // expected-error @+1 {{too complex}}
  hop.matmul %A, %B, %C {
    schedule = (i, j, k) -> ((i * 16777213 + j * 9999991) floordiv 16777199, (k * 7777777 + i) mod 1234567,
      (j * 5555557 + k * 3333331) mod 7654321, (i * 2222219 + k * 8888881) floordiv 4444429, i, j, k)
  } : (memref<?x?xf32>, memref<?x?xf32>, memref<?x?xf32>)
  return
}

// -----

func.func @the_largest_tile_is_fine(%A: memref<?x?xf32>, %B: memref<?x?xf32>, %C: memref<?x?xf32>) {
  hop.matmul %A, %B, %C {M_R = 32, N_R = 64, K_U = 8} : (memref<?x?xf32>, memref<?x?xf32>, memref<?x?xf32>)
  return
}
