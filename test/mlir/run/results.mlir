// RUN: hopt-run %s -e integer -entry-point-result=i32 | FileCheck %s --check-prefix=I32
// RUN: hopt-run -O0 -e long --entry-point-result=i64 < %s | FileCheck %s --check-prefix=I64
// RUN: hopt-run %s -O1 -e float -entry-point-result=f32 | FileCheck %s --check-prefix=F32
// RUN: hopt-run %s -e prints | FileCheck %s --check-prefix=PRINTS
// RUN: hopt-run %s -e prints -shared-libs=%llvm_lib/libmlir_runner_utils.so,%llvm_lib/libmlir_c_runner_utils.so | FileCheck %s --check-prefix=PRINTS

// I32: {{^}}-7{{$}}
func.func @integer() -> i32 {
  %value = arith.constant -7 : i32
  return %value : i32
}

// I64: {{^}}8589934592{{$}}
func.func @long() -> i64 {
  %value = arith.constant 8589934592 : i64
  return %value : i64
}

// F32: 2.500000e+00
func.func @float() -> f32 {
  %value = arith.constant 2.5 : f32
  return %value : f32
}

memref.global @matrix : memref<2x2xf64> = dense<[[1.0, 2.0], [3.0, 4.0]]>
func.func private @printMemrefF64(memref<*xf64>)
func.func private @rtclock() -> f64

// PRINTS:      sizes = [2, 2]
// PRINTS-NEXT: {{\[\[}}7, 10],
// PRINTS-NEXT: [15, 22]]
// PRINTS-NEXT: 1
func.func @prints() {
  %start = call @rtclock() : () -> f64
  %A = memref.get_global @matrix : memref<2x2xf64>
  %C = memref.alloca() : memref<2x2xf64>
  hop.matmul %A, %A, %C {beta = 0.0} : (memref<2x2xf64>, memref<2x2xf64>, memref<2x2xf64>)
  %unranked = memref.cast %C : memref<2x2xf64> to memref<*xf64>
  call @printMemrefF64(%unranked) : (memref<*xf64>) -> ()
  %end = call @rtclock() : () -> f64
  %is_later = arith.cmpf oge, %end, %start : f64
  vector.print %is_later : i1
  return
}
