/* What generated code may call. The names and formats are those of MLIR's runner utilities. */
#ifndef HOPT_RUNTIME_H
#define HOPT_RUNTIME_H

#include <stdint.h>

/* A ranked memref. `rank` sizes, then as many strides, follow the offset. */
struct hopt_memref {
  void *allocated;
  char *data;
  int64_t offset;
  int64_t extents[];
};

struct hopt_unranked {
  int64_t rank;
  struct hopt_memref *memref;
};

/* Each file lists its routines for the JIT, and ends the list with a null name. */
struct hopt_symbol {
  const char *name;
  void (*address)(void);
};

#define HOPT_SYMBOL(routine) {#routine, (void (*)(void))routine}

extern const struct hopt_symbol hopt_timer_symbols[], hopt_print_symbols[], hopt_memref_symbols[],
    hopt_blis_symbols[], hopt_guard_symbols[];

#endif
