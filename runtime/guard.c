/* Lets a call from this process outlive a check that fails in generated code. */
#define _GNU_SOURCE
#include <fenv.h>
#include <setjmp.h>
#include <stddef.h>
#include <unistd.h>

#include "runtime.h"

struct hopt_failure {
  const char *message;
  int64_t length;
};

struct guard {
  jmp_buf landing;
  struct hopt_failure *failure;
};

static _Thread_local struct guard *current;

/* Stands for the `write` that comes before `exit`. Outside a guarded call, it is just that. */
static int64_t hopt_leave(int32_t file, const char *message, int64_t length) {
  if (!current) return write(file, message, length);
  *current->failure = (struct hopt_failure){message, length};
  _longjmp(current->landing, 1);
}

/* Returns what the code does, unless it sets `failure`. What the code has allocated is then lost. */
uint64_t hopt_call_guarded(uint64_t (*code)(const uint64_t *), const uint64_t *words,
                           struct hopt_failure *failure) {
  struct guard guard;
  guard.failure = failure;
  /* Code that flushes subnormals restores the modes only as it returns. */
  femode_t modes;
  fegetmode(&modes);
  if (_setjmp(guard.landing) != 0) {
    current = NULL;
    fesetmode(&modes);
    return 0;
  }
  current = &guard;
  uint64_t result = code(words);
  current = NULL;
  return result;
}

const struct hopt_symbol hopt_guard_symbols[] = {HOPT_SYMBOL(hopt_leave), {NULL, NULL}};
