; Chooses a library's variant when it is loaded. hopt.variant_for is written for each library, and
; gives -1 where none would run. Until then, calls go to variant 0, which needs the least.

@hopt.variant = global i64 0
@hopt.no_variant = private constant [61 x i8] c"error: this CPU runs none of the variants in a hopt library\0A\00"

@llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 101, ptr @hopt.choose, ptr null }]
@llvm.global_dtors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 101, ptr @hopt.leave, ptr null }]

declare i64 @write(i32, ptr, i64)
declare void @_exit(i32)

define internal void @hopt.choose() nounwind {
  %identity = call i32 @hopt.identify()
  %variant = call i64 @hopt.variant_for(i32 %identity)
  %is_missing = icmp slt i64 %variant, 0
  br i1 %is_missing, label %missing, label %found

missing:
  %written = call i64 @write(i32 2, ptr @hopt.no_variant, i64 60)
  call void @_exit(i32 1)
  unreachable

found:
  store i64 %variant, ptr @hopt.variant
  %slot = getelementptr ptr, ptr @hopt.starts, i64 %variant
  %start = load ptr, ptr %slot
  call void %start()
  ret void
}

define internal void @hopt.leave() nounwind {
  %variant = load i64, ptr @hopt.variant
  %slot = getelementptr ptr, ptr @hopt.finishes, i64 %variant
  %finish = load ptr, ptr %slot
  call void %finish()
  ret void
}
