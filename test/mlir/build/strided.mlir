// RUN: hopt build %s --cpu skylake-avx512 -o %t.s 2>&1 | count 0
// RUN: hopt-opt %s --cpu skylake-avx512 -hopt-all -convert-std-to-llvm | wc -l > %t.lines
// RUN: test "$(cat %t.lines)" -lt 100000

// A strided C is loaded and stored lane by lane in each version of the tile. What LLVM gets stays
// small enough to compile in seconds, and to run on a small stack.
!any = memref<?x?xf32, strided<[?, ?], offset: ?>>
func.func @strided(%A: !any, %B: !any, %C: !any, %alpha: f32, %beta: f32) {
  hop.matmul %A, %B, %C, %alpha, %beta : (!any, !any, !any, f32, f32)
  return
}
