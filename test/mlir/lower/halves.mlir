// Where 16-bit floats are widened by integer arithmetic, the special values come out right too.
// RUN: hopt-run %s | FileCheck %s
// RUN: %if x86_64 %{ hopt-run %s --cpu x86-64 | FileCheck %s %}

memref.global constant @halves : memref<1x6xf16> = dense<[[0x0001, 0x83FF, 0x7BFF, 0x7C00, 0xFC00, 0x7E00]]>
memref.global @one : memref<1x1xf16> = dense<1.0>

func.func private @printMemrefF32(memref<*xf32>)

// CHECK: 5.96046e-08, -6.09756e-05, 65504, inf, -inf, nan
func.func @main() {
  %A = memref.get_global @one : memref<1x1xf16>
  %B = memref.get_global @halves : memref<1x6xf16>
  %C = memref.alloca() : memref<1x6xf32>
  hop.matmul %A, %B, %C {beta = 0.0} : (memref<1x1xf16>, memref<1x6xf16>, memref<1x6xf32>)
  %unranked = memref.cast %C : memref<1x6xf32> to memref<*xf32>
  call @printMemrefF32(%unranked) : (memref<*xf32>) -> ()
  return
}
