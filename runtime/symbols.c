/* Finds a routine of the runtime by name, for the JIT. */
#include <stddef.h>
#include <string.h>

#include "runtime.h"

void (*hopt_runtime_lookup(const char *name))(void) {
  const struct hopt_symbol *lists[] = {hopt_timer_symbols, hopt_print_symbols, hopt_memref_symbols,
                                       hopt_blis_symbols, hopt_guard_symbols};
  for (size_t list = 0; list < sizeof lists / sizeof *lists; list++)
    for (const struct hopt_symbol *symbol = lists[list]; symbol->name; symbol++)
      if (strcmp(symbol->name, name) == 0) return symbol->address;
  return NULL;
}
