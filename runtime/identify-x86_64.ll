; 0 for SSE2, 2 for AVX2 and 4 for AVX-512, where the system saves their registers. AMD adds 1.

define internal { i32, i32, i32, i32 } @hopt.cpuid(i32 %leaf, i32 %part) #0 {
  %answer = call { i32, i32, i32, i32 } asm "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}"(i32 %leaf, i32 %part)
  ret { i32, i32, i32, i32 } %answer
}

; These count only beside AVX2 or AVX-512, and so on a CPU that has leaf 7.
define internal i32 @hopt.features() #0 {
  %first = call { i32, i32, i32, i32 } @hopt.cpuid(i32 7, i32 0)
  %second = call { i32, i32, i32, i32 } @hopt.cpuid(i32 7, i32 1)
  %last = extractvalue { i32, i32, i32, i32 } %first, 0
  %has_second = icmp uge i32 %last, 1
  %answer = extractvalue { i32, i32, i32, i32 } %second, 0
  %newer = select i1 %has_second, i32 %answer, i32 0
  %older = extractvalue { i32, i32, i32, i32 } %first, 2
  %avxvnni = call i32 @hopt.feature(i32 %newer, i32 u0x10, i32 0)
  %avx512vnni = call i32 @hopt.feature(i32 %older, i32 u0x800, i32 1)
  %avx512bf16 = call i32 @hopt.feature(i32 %newer, i32 u0x20, i32 2)
  %vnni = or i32 %avxvnni, %avx512vnni
  %all = or i32 %vnni, %avx512bf16
  ret i32 %all
}

define internal i32 @hopt.identify() #0 {
  %leaf0 = call { i32, i32, i32, i32 } @hopt.cpuid(i32 0, i32 0)
  %leaves = extractvalue { i32, i32, i32, i32 } %leaf0, 0
  %maker = extractvalue { i32, i32, i32, i32 } %leaf0, 1
  ; "Auth", of AuthenticAMD.
  %is_amd = icmp eq i32 %maker, u0x68747541
  %amd = zext i1 %is_amd to i32
  %leaf1 = call { i32, i32, i32, i32 } @hopt.cpuid(i32 1, i32 0)
  %basic = extractvalue { i32, i32, i32, i32 } %leaf1, 2
  ; F16C, AVX, OSXSAVE, MOVBE and FMA.
  %has_fma = call i1 @hopt.has(i32 %basic, i32 u0x38401000)
  %has_leaf7 = icmp uge i32 %leaves, 7
  %is_recent = and i1 %has_fma, %has_leaf7
  br i1 %is_recent, label %recent, label %old

old:
  ret i32 %amd

recent:
  %control = call { i32, i32 } asm sideeffect "xgetbv", "={ax},={dx},{cx}"(i32 0)
  %saved = extractvalue { i32, i32 } %control, 0
  %leaf7 = call { i32, i32, i32, i32 } @hopt.cpuid(i32 7, i32 0)
  %extended = extractvalue { i32, i32, i32, i32 } %leaf7, 1
  %saves_ymm = call i1 @hopt.has(i32 %saved, i32 u0x06)
  %saves_zmm = call i1 @hopt.has(i32 %saved, i32 u0xe6)
  ; BMI2, AVX2 and BMI1; then also AVX-512 VL, BW, DQ and F.
  %has_avx2 = call i1 @hopt.has(i32 %extended, i32 u0x00000128)
  %has_avx512 = call i1 @hopt.has(i32 %extended, i32 u0xc0030128)
  %runs_avx2 = and i1 %saves_ymm, %has_avx2
  %runs_avx512 = and i1 %saves_zmm, %has_avx512
  %lower = select i1 %runs_avx2, i32 2, i32 0
  %level = select i1 %runs_avx512, i32 4, i32 %lower
  %identity = or i32 %level, %amd
  ret i32 %identity
}
