/* Prints and copies memrefs of any rank and strides. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "runtime.h"

typedef void print_cell(const char *data, int64_t at);

static void print_list(const char *label, const int64_t *numbers, int64_t count) {
  printf(" %s = [", label);
  for (int64_t at = 0; at < count; at++) printf(at ? ", %" PRId64 : "%" PRId64, numbers[at]);
  printf("]");
}

static void print_from(struct hopt_unranked view, int64_t axis, int64_t offset, print_cell *print) {
  if (axis == view.rank) {
    print(view.memref->data, offset);
    return;
  }
  const int64_t *sizes = view.memref->extents, *strides = sizes + view.rank;
  printf("[");
  for (int64_t at = 0; at < sizes[axis]; at++) {
    if (at > 0) printf(axis + 1 < view.rank ? ", \n%*s" : ", %*s", (int)axis + 1, "");
    print_from(view, axis + 1, offset + at * strides[axis], print);
  }
  printf("]");
}

static void print_memref(struct hopt_unranked view, print_cell *print) {
  const struct hopt_memref *memref = view.memref;
  printf("Unranked Memref base@ = %p rank = %" PRId64 " offset = %" PRId64, (void *)memref->data,
         view.rank, memref->offset);
  print_list("sizes", memref->extents, view.rank);
  print_list("strides", memref->extents + view.rank, view.rank);
  printf(" data = \n%s", view.rank == 0 ? "[" : "");
  print_from(view, 0, memref->offset, print);
  printf("%s\n", view.rank == 0 ? "]" : "");
}

#define PRINTER(suffix, type, format)                                                            \
  static void print_##suffix(const char *data, int64_t at) {                                     \
    printf(format, ((const type *)data)[at]);                                                    \
  }                                                                                              \
  void _mlir_ciface_printMemref##suffix(struct hopt_unranked *view) {                            \
    print_memref(*view, print_##suffix);                                                         \
  }                                                                                              \
  void printMemref##suffix(int64_t rank, struct hopt_memref *memref) {                           \
    print_memref((struct hopt_unranked){rank, memref}, print_##suffix);                          \
  }

PRINTER(F64, double, "%g")
PRINTER(F32, float, "%g")
PRINTER(I64, int64_t, "%" PRId64)
PRINTER(I32, int32_t, "%" PRId32)
PRINTER(I8, int8_t, "%d")

static void copy_from(int64_t bytes, int64_t rank, const int64_t *sizes, const int64_t *from_strides,
                      const int64_t *to_strides, const char *from, char *to) {
  if (rank == 0) {
    memcpy(to, from, (size_t)bytes);
    return;
  }
  for (int64_t at = 0; at < *sizes; at++)
    copy_from(bytes, rank - 1, sizes + 1, from_strides + 1, to_strides + 1,
              from + at * *from_strides * bytes, to + at * *to_strides * bytes);
}

/* What memref.copy is lowered to, unless both sides are contiguous. */
void memrefCopy(int64_t bytes, struct hopt_unranked *source, struct hopt_unranked *target) {
  const struct hopt_memref *from = source->memref, *to = target->memref;
  int64_t rank = source->rank;
  copy_from(bytes, rank, from->extents, from->extents + rank, to->extents + rank,
            from->data + from->offset * bytes, to->data + to->offset * bytes);
}

#define PRINTER_SYMBOLS(suffix) \
  HOPT_SYMBOL(printMemref##suffix), HOPT_SYMBOL(_mlir_ciface_printMemref##suffix)

const struct hopt_symbol hopt_memref_symbols[] = {
    PRINTER_SYMBOLS(F64), PRINTER_SYMBOLS(F32), PRINTER_SYMBOLS(I64), PRINTER_SYMBOLS(I32),
    PRINTER_SYMBOLS(I8), HOPT_SYMBOL(memrefCopy), {0}};
