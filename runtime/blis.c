/* The shims that -hopt-blis calls, over the micro-kernels in BLIS's static library.
 *
 * A call computes C += alpha * A' * B, for panels A of k x M_R and B of k x N_R, and a tile C that
 * may be smaller than M_R x N_R. The pass has chosen the panels' widths for a CPU, and they tell
 * the kernels apart. */
#include <stdio.h>
#include <stdlib.h>

#include "runtime.h"

#ifdef __x86_64__
#include <blis.h>

/* A memref of rank 2, as MLIR passes it. */
#define MATRIX(type, name)                                                                       \
  type *name##_allocated, type *name##_data, int64_t name##_offset, int64_t name##_rows,         \
      int64_t name##_columns, int64_t name##_row_stride, int64_t name##_column_stride

/* Signatures differ between BLIS's releases in their constness alone. */
typedef void micro_kernel(dim_t m, dim_t n, dim_t k, void *alpha, void *a, void *b, void *beta,
                          void *c, inc_t row_stride, inc_t column_stride, auxinfo_t *hints,
                          cntx_t *context);

#define IMPORT(kernel) extern micro_kernel hopt_##kernel __asm__(#kernel)
IMPORT(bli_dgemm_skx_asm_16x14);
IMPORT(bli_sgemm_skx_asm_32x12_l2);
IMPORT(bli_dgemm_haswell_asm_6x8);
IMPORT(bli_sgemm_haswell_asm_6x16);
IMPORT(bli_dgemm_penryn_asm_4x4);
IMPORT(bli_sgemm_penryn_asm_8x4);

struct choice {
  int64_t rows, columns;
  /* Whether the kernel is fastest on a C whose columns are contiguous. */
  int prefers_columns;
  micro_kernel *run;
};

enum { CHOICES = 3 };

static const struct choice dgemm_choices[CHOICES] = {{16, 14, 1, hopt_bli_dgemm_skx_asm_16x14},
                                                     {6, 8, 0, hopt_bli_dgemm_haswell_asm_6x8},
                                                     {4, 4, 1, hopt_bli_dgemm_penryn_asm_4x4}};
static const struct choice sgemm_choices[CHOICES] = {{32, 12, 1, hopt_bli_sgemm_skx_asm_32x12_l2},
                                                     {6, 16, 0, hopt_bli_sgemm_haswell_asm_6x16},
                                                     {8, 4, 1, hopt_bli_sgemm_penryn_asm_8x4}};

static void dispatch(const struct choice *choices, int64_t mr, int64_t nr, int64_t m, int64_t n,
                     int64_t k, void *alpha, void *a, void *b, void *one, void *c,
                     int64_t row_stride, int64_t column_stride) {
  for (const struct choice *choice = choices; choice < choices + CHOICES; choice++) {
    int fits = choice->rows == mr && choice->columns == nr;
    int fits_transposed = choice->rows == nr && choice->columns == mr;
    auxinfo_t hints = {0};
    if (fits_transposed && (!fits || choice->prefers_columns)) {
      bli_auxinfo_set_next_ab(b, a, &hints);
      choice->run(n, m, k, alpha, b, a, one, c, column_stride, row_stride, &hints, NULL);
      return;
    }
    if (fits) {
      bli_auxinfo_set_next_ab(a, b, &hints);
      choice->run(m, n, k, alpha, a, b, one, c, row_stride, column_stride, &hints, NULL);
      return;
    }
  }
  fprintf(stderr, "error: BLIS has no micro-kernel with a %ldx%ld tile\n", (long)mr, (long)nr);
  exit(1);
}

#define SHIM(name, type)                                                                         \
  void hopt_blis_##name(type alpha, MATRIX(type, a), MATRIX(type, b), MATRIX(type, c)) {         \
    type one = 1;                                                                                \
    dispatch(name##_choices, a_columns, b_columns, c_rows, c_columns, a_rows, &alpha,            \
             a_data + a_offset, b_data + b_offset, &one, c_data + c_offset, c_row_stride,        \
             c_column_stride);                                                                   \
  }

SHIM(dgemm, double)
SHIM(sgemm, float)

const struct hopt_symbol hopt_blis_symbols[] = {HOPT_SYMBOL(hopt_blis_dgemm),
                                                HOPT_SYMBOL(hopt_blis_sgemm), {0}};
#else
const struct hopt_symbol hopt_blis_symbols[] = {{0}};
#endif
