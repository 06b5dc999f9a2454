/* Stands in for libcuda.so.1. It runs nothing, holds each call to the rules of the driver's manual,
 * and prints the launches. MOCK_CAPABILITY and MOCK_DEVICES say what it has, and the function named
 * in MOCK_FAIL fails. */

#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned long long address;
enum { NO_DEVICE = 100, NOT_FOUND = 500, LAUNCH_FAILED = 719, MOST = 4096 };

static struct { address start; size_t bytes; } memory[MOST];
static struct function { char name[128]; int parameters, threads, shared; } functions[MOST];
static int is_initialized, retained, allocations, function_count, modules, events, the_context;
static __thread void *current;

#define REQUIRE(rule) \
  if (!(rule)) fprintf(stderr, "mock: %s needs %s\n", __func__, #rule), _Exit(3)
#define MAY_FAIL() \
  if (getenv("MOCK_FAIL") && !strcmp(getenv("MOCK_FAIL"), __func__)) return LAUNCH_FAILED
#define IN_CONTEXT() REQUIRE(current); MAY_FAIL()

static int setting(const char *name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }

static int holder(address start, size_t bytes) {
  for (int at = 0; at < allocations; at++)
    if (start >= memory[at].start && start + bytes <= memory[at].start + memory[at].bytes) return at;
  return -1;
}

__attribute__((destructor)) static void report(void) {
  int live = 0;
  for (int at = 0; at < allocations; at++) live += memory[at].bytes > 0;
  printf("left: %d allocations, %d modules, %d events, %d contexts\n", live, modules, events, retained);
}

int cuInit(unsigned flags) {
  REQUIRE(flags == 0);
  is_initialized = setting("MOCK_DEVICES", 1) > 0;
  return is_initialized ? 0 : NO_DEVICE;
}
int cuGetErrorString(int status, const char **text) {
  *text = status == NO_DEVICE ? "no CUDA-capable device is detected" : "unspecified launch failure";
  return 0;
}
int cuDeviceGetCount(int *count) { REQUIRE(is_initialized); *count = setting("MOCK_DEVICES", 1); return 0; }
int cuDeviceGet(int *device, int ordinal) {
  REQUIRE(is_initialized && ordinal >= 0 && ordinal < setting("MOCK_DEVICES", 1));
  *device = 100 + ordinal;
  return 0;
}
int cuDeviceGetName(char *name, int room, int device) { REQUIRE(device >= 100); snprintf(name, room, "Mock"); return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  REQUIRE(device >= 100 && (attribute == 75 || attribute == 76));
  *value = attribute == 75 ? setting("MOCK_CAPABILITY", 90) / 10 : setting("MOCK_CAPABILITY", 90) % 10;
  return 0;
}
int cuDevicePrimaryCtxRetain(void **context, int device) { REQUIRE(device >= 100); retained++; *context = &the_context; return 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { REQUIRE(device >= 100 && retained-- > 0); return 0; }
int cuCtxSetCurrent(void *context) { REQUIRE(context == &the_context && retained); current = context; return 0; }
int cuCtxGetCurrent(void **context) { REQUIRE(is_initialized); *context = current; return 0; }
int cuCtxGetId(void *context, unsigned long long *id) { REQUIRE(context == &the_context); *id = 7; return 0; }

int cuMemAlloc_v2(address *start, size_t bytes) {
  IN_CONTEXT();
  REQUIRE(bytes > 0 && allocations < MOST);
  *start = (address)memset(aligned_alloc(256, (bytes + 255) / 256 * 256), 0, bytes);
  memory[allocations].start = *start;
  memory[allocations++].bytes = bytes;
  return 0;
}
int cuMemFree_v2(address start) {
  int at = holder(start, 1);
  REQUIRE(current && at >= 0 && memory[at].start == start);
  memory[at].bytes = 0;
  return 0;
}
int cuMemAllocAsync(address *start, size_t bytes, void *stream) {
  printf("allocate %zu bytes on stream %ld\n", bytes, (long)stream);
  return cuMemAlloc_v2(start, bytes);
}
int cuMemFreeAsync(address start, void *stream) { printf("free on stream %ld\n", (long)stream); return cuMemFree_v2(start); }
int cuMemcpyHtoD_v2(address to, const void *from, size_t bytes) {
  IN_CONTEXT();
  REQUIRE(holder(to, bytes) >= 0);
  printf("upload %zu bytes\n", bytes);
  memcpy((void *)to, from, bytes);
  return 0;
}
int cuMemcpyDtoH_v2(void *to, address from, size_t bytes) {
  IN_CONTEXT();
  REQUIRE(holder(from, bytes) >= 0);
  memcpy(to, (void *)from, bytes);
  return 0;
}
int cuMemcpyDtoHAsync_v2(void *to, address from, size_t bytes, void *stream) { return cuMemcpyDtoH_v2(to, from, bytes); }
int cuMemcpyDtoDAsync_v2(address to, address from, size_t bytes, void *stream) {
  IN_CONTEXT();
  REQUIRE(holder(to, bytes) >= 0 && holder(from, bytes) >= 0);
  printf("copy %zu bytes on stream %ld\n", bytes, (long)stream);
  return 0;
}
int cuStreamSynchronize(void *stream) { IN_CONTEXT(); return 0; }

int cuModuleLoadData(void **module, const char *image) {
  IN_CONTEXT();
  const char *target = strstr(image, ".target sm_");
  REQUIRE(target && atoi(target + 11) <= setting("MOCK_CAPABILITY", 90));
  printf("load for sm_%d\n", atoi(target + 11));
  modules++;
  *module = strdup(image);
  return 0;
}
int cuModuleLoadDataEx(void **module, const char *image, unsigned count, int *options, void **values) {
  REQUIRE(count == 2 && options[0] == 5 && options[1] == 6 && values[0] && (size_t)values[1] > 16);
  strcpy(values[0], "the mock's log");
  return cuModuleLoadData(module, image);
}
int cuModuleUnload(void *module) { REQUIRE(current && modules-- > 0); free(module); return 0; }
int cuModuleGetFunction(struct function **found, char *module, const char *name) {
  IN_CONTEXT();
  char head[160];
  snprintf(head, sizeof head, ".entry %s(", name);
  char *entry = strstr(module, head);
  if (!entry) return NOT_FOUND;
  REQUIRE(function_count < MOST);
  struct function *function = *found = &functions[function_count++];
  snprintf(function->name, sizeof function->name, "%s", name);
  for (char *next = entry; (next = strstr(next + 1, ".param .u64")) && next < strchr(entry, ')');) function->parameters++;
  function->threads = atoi(strstr(entry, ".maxntid ") + 9);
  function->shared = 48 << 10;
  return 0;
}
int cuFuncSetAttribute(struct function *function, int attribute, int value) {
  REQUIRE(attribute == 8 && value >= 0 && value <= (setting("MOCK_CAPABILITY", 90) == 90 ? 227 : 99) << 10);
  function->shared = value;
  return 0;
}
int cuLaunchKernel(struct function *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, address **parameters, void **extra) {
  IN_CONTEXT();
  REQUIRE(gx >= 1 && gx <= INT32_MAX && gy == 1 && gz == 1 && by == 1 && bz == 1 && !extra);
  REQUIRE(bx == (unsigned)function->threads && bx <= 1024 && shared <= (unsigned)function->shared);
  printf("launch <<<%u, %u, %u>>> on stream %ld with", gx, bx, shared, (long)stream);
  for (int at = 0; at < function->parameters; at++) {
    address start = *parameters[at];
    int owner = holder(start, 1);
    REQUIRE(owner >= 0 && start % 16 == 0);
    printf(" %llu", memory[owner].start + memory[owner].bytes - start);
  }
  printf(" bytes\n");
  return 0;
}

int cuEventCreate(int **event, unsigned flags) { IN_CONTEXT(); REQUIRE(flags == 0); events++; *event = calloc(1, sizeof(int)); return 0; }
int cuEventRecord(int *event, void *stream) { IN_CONTEXT(); *event = 1; return 0; }
int cuEventSynchronize(int *event) { IN_CONTEXT(); REQUIRE(*event); *event = 2; return 0; }
int cuEventElapsedTime(float *milliseconds, int *start, int *end) {
  REQUIRE(*start && *end == 2 && start != end);
  *milliseconds = 0.25f;
  return 0;
}
int cuEventDestroy_v2(int *event) { REQUIRE(current && events-- > 0); free(event); return 0; }
