// RUN: hopt-opt %s -hopt --split-input-file --verify-diagnostics > /dev/null

func.func @zero(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{'M_C' must be a positive integer, but is 0}}
  hop.matmul %A, %B, %C {M_C = 0} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @negative(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{'KC' must be a positive integer, but is -4}}
  hop.matmul %A, %B, %C {KC = -4 : i32} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @fractional(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{'N_R' must be a positive integer, but is 2.5}}
  hop.matmul %A, %B, %C {N_R = 2.5} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @string(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{'K_U' must be a positive integer, but is "4"}}
  hop.matmul %A, %B, %C {K_U = "4"} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @boolean(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{'K_U' must be a positive integer, but is true}}
  hop.matmul %A, %B, %C {K_U = true} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @two_spellings(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{has both M_R = 4 and MR = 6}}
  hop.matmul %A, %B, %C {M_R = 4, MR = 6} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @extra_letter(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{unknown attribute 'M_CC'; did you mean 'M_C'?}}
  hop.matmul %A, %B, %C {M_CC = 4} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @lower_case(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{unknown attribute 'm_r'; did you mean 'M_R'?}}
  hop.matmul %A, %B, %C {m_r = 4} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @huge_tile(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{M_R = 100 times N_R = 100 is past the limit of 2048 cells}}
  hop.matmul %A, %B, %C {M_R = 100, N_R = 100} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @huge_unrolling(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{K_U = 1000000 is past the limit of 16384 cells}}
  hop.matmul %A, %B, %C {K_U = 1000000} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @choice(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{must be one of "block", "fused", "never", but is "once"}}
  hop.matmul %A, %B, %C {hopt.pack_a = "once"} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @factor(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{'beta' must be a number}}
  hop.matmul %A, %B, %C {beta = "none"} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @variant_without_bound(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{each with a positive max_M, max_N or max_K}}
  hop.matmul %A, %B, %C {hopt.variants = [{M_R = 2}]} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @dynamic_weights(%A: memref<9x?xf32>, %B: memref<?x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{B can be packed once only if its sizes are static}}
  hop.matmul %A, %B, %C {hopt.pack_b = "once"} : (memref<9x?xf32>, memref<?x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @arity(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{must be a map of the 3 dimensions (i, j, k), but has 2 dimensions}}
  hop.matmul %A, %B, %C {schedule = (i, j) -> (i, j)} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @not_a_map(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{'schedule' must be an affine map}}
  hop.matmul %A, %B, %C {schedule = 3} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @drops_k(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{schedule is not injective}}
  hop.matmul %A, %B, %C {schedule = (i, j, k) -> (i, j)} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @collides(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{schedule is not injective: it gives (i, j, k) = (}}
  hop.matmul %A, %B, %C {schedule = (i, j, k) -> (i + j, k, i floordiv 2)} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @huge_constant(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{a constant past the limit of 16777216}}
  hop.matmul %A, %B, %C {schedule = (i, j, k) -> (i * 1000000000000, j, k)} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @unsigned_floats(%A: memref<9x9xf32>, %B: memref<9x9xf32>, %C: memref<9x9xf32>) {
  // expected-error @+1 {{has 'hopt.unsigned_a', which is for operands of i8, not f32}}
  hop.matmul %A, %B, %C {hopt.unsigned_a} : (memref<9x9xf32>, memref<9x9xf32>, memref<9x9xf32>)
  return
}

// -----

func.func @unsigned_with_value(%A: memref<9x9xi8>, %B: memref<9x9xi8>, %C: memref<9x9xi32>) {
  // expected-error @+1 {{attribute 'hopt.unsigned_b' takes no value}}
  hop.matmul %A, %B, %C {hopt.unsigned_b = false} : (memref<9x9xi8>, memref<9x9xi8>, memref<9x9xi32>)
  return
}

// -----

func.func @far_zero_point(%A: memref<9x9xi8>, %B: memref<9x9xi8>, %C: memref<9x9xi32>) {
  // expected-error @+1 {{from -128 to 127}}
  hop.matmul %A, %B, %C {hopt.zero_point_a = 128} : (memref<9x9xi8>, memref<9x9xi8>, memref<9x9xi32>)
  return
}

// -----

func.func @no_prefix(%A: memref<9x9xi8>, %B: memref<9x9xi8>, %C: memref<9x9xi32>) {
  // expected-error @+1 {{unknown attribute 'unsigned_a'; did you mean 'hopt.unsigned_a'?}}
  hop.matmul %A, %B, %C {unsigned_a} : (memref<9x9xi8>, memref<9x9xi8>, memref<9x9xi32>)
  return
}

// -----

func.func @in_variant(%A: memref<?x9xi8>, %B: memref<9x9xi8>, %C: memref<?x9xi32>) {
  // expected-error @+1 {{has 'hopt.zero_point_b' in a variant; it belongs on the op}}
  hop.matmul %A, %B, %C {hopt.variants = [{max_M = 4, hopt.zero_point_b = 1}]} : (memref<?x9xi8>, memref<9x9xi8>, memref<?x9xi32>)
  return
}
