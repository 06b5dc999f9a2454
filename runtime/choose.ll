; Chooses a library's variant when it is loaded, or at a call that comes before that.
;
; Each library has its own hopt.variant_for, which gives -1 where none would run, its own message
; for that case, and its own attributes #0, which name the CPU that all others include.

@hopt.variant = global i64 -1

@llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 101, ptr @hopt.load, ptr null }]
@llvm.global_dtors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 101, ptr @hopt.unload, ptr null }]

declare i32 @dprintf(i32, ptr, ...)
declare void @exit(i32)

define internal i1 @hopt.has(i32 %bits, i32 %wanted) #0 {
  %present = and i32 %bits, %wanted
  %all = icmp eq i32 %present, %wanted
  ret i1 %all
}

; The bit for a feature, which is its place in `Feature::ALL`, if the CPU's own word shows it.
define internal i32 @hopt.feature(i32 %bits, i32 %wanted, i32 %place) #0 {
  %is_present = call i1 @hopt.has(i32 %bits, i32 %wanted)
  %one = zext i1 %is_present to i32
  %bit = shl i32 %one, %place
  ret i32 %bit
}

; Says whether there is a variant for this CPU.
define i1 @hopt.choose() #0 {
  %identity = call i32 @hopt.identify()
  %features = call i32 @hopt.features()
  %variant = call i64 @hopt.variant_for(i32 %identity, i32 %features)
  store atomic i64 %variant, ptr @hopt.variant monotonic, align 8
  %is_found = icmp sge i64 %variant, 0
  ret i1 %is_found
}

define void @hopt.refuse() #0 {
  %written = call i32 (i32, ptr, ...) @dprintf(i32 2, ptr @hopt.no_variant)
  call void @exit(i32 1)
  unreachable
}

; A program may load a library that it then finds no use for, so this never fails.
define internal void @hopt.load() #0 {
  %is_found = call i1 @hopt.choose()
  call void @hopt.call_chosen(ptr @hopt.starts)
  ret void
}

define internal void @hopt.unload() #0 {
  call void @hopt.call_chosen(ptr @hopt.finishes)
  ret void
}

define internal void @hopt.call_chosen(ptr %routines) #0 {
  %variant = load atomic i64, ptr @hopt.variant monotonic, align 8
  %is_found = icmp sge i64 %variant, 0
  br i1 %is_found, label %found, label %done

found:
  %slot = getelementptr ptr, ptr %routines, i64 %variant
  %routine = load ptr, ptr %slot
  call void %routine()
  br label %done

done:
  ret void
}
