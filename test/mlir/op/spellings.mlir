// RUN: hopt-opt %s | FileCheck %s
// RUN: hopt-opt %s | hopt-opt | FileCheck %s

!a = memref<5x7xf32>
!b = memref<7x3xf32>
!c = memref<5x3xf32>

// CHECK: #[[MAP:.*]] = affine_map<(d0, d1, d2) -> (d2 floordiv 4, d0, d1, d2)>

// CHECK-LABEL: @every_spelling
// CHECK-SAME: note = "hop.matmul %A, %B, %C"
func.func @every_spelling(%A: !a, %B: !b, %C: !c) attributes {note = "hop.matmul %A, %B, %C"} {
  // CHECK-NEXT: "hop.matmul"(%arg0, %arg1, %arg2) : (memref<5x7xf32>, memref<7x3xf32>, memref<5x3xf32>) -> ()
  "hop.matmul"(%A, %B, %C) : (!a, !b, !c) -> ()
  // CHECK-NEXT: "hop.matmul"({{.*}}) {KC = 4 : ui8, M_C = 2 : i32, M_R = 3 : i64, NR = 8 : index}
  hop.matmul %A, %B, %C { // a comment, with hop.matmul in it
    M_C = 2 : i32, KC = 4 : ui8, M_R = 3, NR = 8 : index
  } : (!a, !b, !c)
  // CHECK-NEXT: "hop.matmul"({{.*}}) {schedule = #[[MAP]]}
  hop.matmul %A, %B, %C {schedule = (d0, d1, d2)-> (d2 floordiv 4, d0, d1, d2)} : (!a, !b, !c)
  // CHECK-NEXT: "hop.matmul"({{.*}}) {author = "someone else"}
  hop.matmul(%A, %B, %C) {author = "someone else"} : (!a, !b, !c) -> ()
  return
}
