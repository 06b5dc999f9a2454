/* The host's side of a library that `hopt build --gpu` makes. It opens NVIDIA's driver when it is
 * first called, and follows the steps that src/codegen/gpu/library.rs has written as numbers. */

#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned long long address;

enum { OUT_OF_MEMORY = 2, NO_DEVICE = 100, MISALIGNED_ADDRESS = 716 };
enum { MAX_DYNAMIC_SHARED_SIZE_BYTES = 8 };
enum { ALIGNMENT = 16, MAX_ARGUMENTS = 512 };
enum { END, LAUNCH, COPY, CHECK };
/* A place is a base and an offset. The base is one of these, or the number of a port. */
enum { WEIGHTS = -1, WORKSPACE = -2 };

/* What a plan keeps in one context, for as long as the process lives. */
struct resident {
  struct resident *next;
  unsigned long long context;
  address weights;
  void *functions[];
};

struct plan {
  const char *ptx;
  /* Of each kernel. The symbols follow each other, each with its terminator. */
  const char *symbols;
  const int64_t *shared_bytes;
  const void *weights;
  const int64_t *steps;
  int64_t kernels, ports, weight_bytes, workspace_bytes;
  struct resident *residents;
};

#define DRIVER(X)                                                                                 \
  X(cuInit, unsigned)                                                                             \
  X(cuDeviceGet, int *, int)                                                                      \
  X(cuDevicePrimaryCtxRetain, void **, int)                                                       \
  X(cuCtxGetCurrent, void **)                                                                     \
  X(cuCtxSetCurrent, void *)                                                                      \
  X(cuCtxGetId, void *, unsigned long long *)                                                     \
  X(cuModuleLoadData, void **, const void *)                                                      \
  X(cuModuleUnload, void *)                                                                       \
  X(cuModuleGetFunction, void **, void *, const char *)                                           \
  X(cuFuncSetAttribute, void *, int, int)                                                         \
  X(cuMemAlloc_v2, address *, size_t)                                                             \
  X(cuMemFree_v2, address)                                                                        \
  X(cuMemAllocAsync, address *, size_t, void *)                                                   \
  X(cuMemFreeAsync, address, void *)                                                              \
  X(cuMemcpyHtoD_v2, address, const void *, size_t)                                               \
  X(cuMemcpyDtoDAsync_v2, address, address, size_t, void *)                                       \
  X(cuMemcpyDtoHAsync_v2, void *, address, size_t, void *)                                        \
  X(cuStreamSynchronize, void *)                                                                  \
  X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
    void *, void **, void **)

#define DECLARE(name, ...) static int (*name)(__VA_ARGS__);
DRIVER(DECLARE)

#define TRY(call)        \
  do {                   \
    int status = (call); \
    if (status != 0) {   \
      return status;     \
    }                    \
  } while (0)

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int driver_status = NO_DEVICE;

static void open_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
#define FIND(name, ...) &&(*(void **)&name = dlsym(library, #name))
  if (library DRIVER(FIND)) {
    driver_status = cuInit(0);
  }
}

/* A thread that has no context gets the first device's, as it would from CUDA's own runtime. */
static int current_context(unsigned long long *id) {
  void *context;
  TRY(cuCtxGetCurrent(&context));
  if (!context) {
    int device;
    TRY(cuDeviceGet(&device, 0));
    TRY(cuDevicePrimaryCtxRetain(&context, device));
    TRY(cuCtxSetCurrent(context));
  }
  return cuCtxGetId(context, id);
}

static int fill(const struct plan *plan, void *module, struct resident *resident) {
  const char *symbol = plan->symbols;
  for (int64_t at = 0; at < plan->kernels; at++, symbol += strlen(symbol) + 1) {
    void **function = &resident->functions[at];
    TRY(cuModuleGetFunction(function, module, symbol));
    TRY(cuFuncSetAttribute(*function, MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)plan->shared_bytes[at]));
  }
  if (plan->weight_bytes > 0) {
    TRY(cuMemAlloc_v2(&resident->weights, plan->weight_bytes));
    TRY(cuMemcpyHtoD_v2(resident->weights, plan->weights, plan->weight_bytes));
    /* The copy may still be under way, and the caller's stream would not wait for it. */
    TRY(cuStreamSynchronize(NULL));
  }
  return 0;
}

static int load(struct plan *plan, unsigned long long context, struct resident **found) {
  for (*found = plan->residents; *found; *found = (*found)->next) {
    if ((*found)->context == context) {
      return 0;
    }
  }
  void *module;
  TRY(cuModuleLoadData(&module, plan->ptx));
  struct resident *resident = calloc(1, sizeof *resident + plan->kernels * sizeof(void *));
  int status = resident ? fill(plan, module, resident) : OUT_OF_MEMORY;
  if (status != 0) {
    if (resident && resident->weights) {
      cuMemFree_v2(resident->weights);
    }
    cuModuleUnload(module);
    free(resident);
    return status;
  }
  resident->context = context;
  resident->next = plan->residents;
  *found = plan->residents = resident;
  return 0;
}

struct call {
  const struct resident *resident;
  void *const *ports;
  address workspace;
  void *stream;
};

static address take_place(const struct call *call, const int64_t **next) {
  int64_t base = (*next)[0], offset = (*next)[1];
  *next += 2;
  return offset + (base == WEIGHTS     ? call->resident->weights
                   : base == WORKSPACE ? call->workspace
                                       : (uintptr_t)call->ports[base]);
}

/* Returns the driver's status, and leaves the number of a check that fails in `failed`. */
static int follow(const struct plan *plan, const struct call *call, int *failed) {
  for (const int64_t *next = plan->steps;;) {
    switch (*next++) {
    case LAUNCH: {
      int64_t kernel = next[0], blocks = next[1], threads = next[2], count = next[3];
      address values[MAX_ARGUMENTS];
      void *arguments[MAX_ARGUMENTS];
      next += 4;
      for (int64_t at = 0; at < count; at++) {
        values[at] = take_place(call, &next);
        arguments[at] = &values[at];
      }
      TRY(cuLaunchKernel(call->resident->functions[kernel], blocks, 1, 1, threads, 1, 1,
                         plan->shared_bytes[kernel], call->stream, arguments, NULL));
      break;
    }
    case COPY: {
      int64_t bytes = *next++;
      address from = take_place(call, &next);
      TRY(cuMemcpyDtoDAsync_v2(take_place(call, &next), from, bytes, call->stream));
      break;
    }
    case CHECK: {
      int64_t number = *next++, flag = 0;
      TRY(cuMemcpyDtoHAsync_v2(&flag, take_place(call, &next), sizeof flag, call->stream));
      TRY(cuStreamSynchronize(call->stream));
      if (flag != 0) {
        *failed = (int)number;
        return 0;
      }
      break;
    }
    default:
      return 0;
    }
  }
}

static int run(struct plan *plan, struct call *call, int *failed) {
  uintptr_t bits = call->workspace;
  for (int64_t at = 0; at < plan->ports; at++) {
    bits |= (uintptr_t)call->ports[at];
  }
  TRY(bits % ALIGNMENT == 0 ? 0 : MISALIGNED_ADDRESS);
  pthread_once(&once, open_driver);
  TRY(driver_status);
  unsigned long long context;
  TRY(current_context(&context));
  struct resident *resident;
  pthread_mutex_lock(&lock);
  int loaded = load(plan, context, &resident);
  pthread_mutex_unlock(&lock);
  TRY(loaded);
  call->resident = resident;
  if (call->workspace || plan->workspace_bytes == 0) {
    return follow(plan, call, failed);
  }
  TRY(cuMemAllocAsync(&call->workspace, plan->workspace_bytes, call->stream));
  int followed = follow(plan, call, failed), freed = cuMemFreeAsync(call->workspace, call->stream);
  return followed != 0 ? followed : freed;
}

__attribute__((visibility("hidden"))) int hopt_cuda_run(struct plan *plan, void *const *ports,
                                                        void *workspace, void *stream)
    __asm__("hopt.cuda.run");

int hopt_cuda_run(struct plan *plan, void *const *ports, void *workspace, void *stream) {
  struct call call = {.ports = ports, .workspace = (uintptr_t)workspace, .stream = stream};
  int failed = 0, status = run(plan, &call, &failed);
  return status != 0 ? -status : failed;
}
