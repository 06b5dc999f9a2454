// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: hopt build %s -o names.o 2>&1 | FileCheck %s --check-prefix=WARNINGS
// RUN: FileCheck %s < names.h
// RUN: cc -Wall -Werror -fsyntax-only -include names.h -x c /dev/null
// RUN: c++ -Wall -Werror -fsyntax-only -include names.h -x c++ /dev/null

// CHECK: /* @a* / int b;_#error
// CHECK: void a___int_b___error(const float *hopt_class, int32_t a_b, int32_t a_b_);
func.func @"a*/ int b;\0A#error"(%class: memref<2xf32>, %a.b: i32, %a_b: i32) {
  return
}

// CHECK: int32_t hopt_main(void);
func.func @main() -> i32 {
  %status = call @elsewhere() : () -> i32
  return %status : i32
}

// WARNINGS: names.mlir:[[@LINE+1]]:1: warning: 'wide' gets no plain entry point: it takes a vector<4xf32>
func.func @wide(%v: vector<4xf32>) {
  return
}

// WARNINGS: warning: the program that links this must define elsewhere
func.func private @elsewhere() -> i32
