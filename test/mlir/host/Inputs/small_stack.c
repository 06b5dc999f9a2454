/* Runs a program's main, renamed to checked, on a thread whose stack has as many KiB as the argument.
 *
 * Below the stack lie one guard page and then memory that must stay as it is. It prints "done", or
 * "stopped" for a fault at the guard. */
#undef main
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

int checked(void);

enum { BEYOND = 1 << 18 };

static char *beyond;
static long page;

static void finish(const char *outcome) {
  for (int at = 0; at < BEYOND; at++)
    if (beyond[at]) outcome = "wrote past the guard";
  dprintf(STDOUT_FILENO, "%s\n", outcome);
  _exit(0);
}

static void on_fault(int signal, siginfo_t *fault, void *context) {
  long offset = (char *)fault->si_addr - (beyond + BEYOND);
  finish(0 <= offset && offset < page ? "stopped" : "crashed");
}

static void *run(void *unused) {
  static char room[1 << 16];
  sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, NULL);
  finish(checked() == 0 ? "done" : "wrong");
  return NULL;
}

int main(int count, char **arguments) {
  long bytes = atol(arguments[1]) << 10;
  page = sysconf(_SC_PAGESIZE);
  /* glibc takes no stack under 128 KiB on AArch64, so it gets all this, with the guard inside. */
  beyond = mmap(NULL, BEYOND + page + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(beyond + BEYOND, page, PROT_NONE);
  sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  if (pthread_attr_setstack(&attributes, beyond, BEYOND + page + bytes)) return 1;
  return pthread_create(&thread, &attributes, run, NULL) || pthread_join(thread, NULL);
}
