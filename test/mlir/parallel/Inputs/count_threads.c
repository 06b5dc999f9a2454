/* Multiplies squares of the size given, and prints how many threads the process then has. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

#include "libmatmul.h"

static float a[400 * 400], b[400 * 400], c[400 * 400];

int main(int count, char **arguments) {
  int size = count > 1 ? atoi(arguments[1]) : 0, threads = 0;
  for (int at = 0; at < 400 * 400; at++) a[at] = b[at] = 1.0f / (1 + at % 97);
  matmul(size, size, size, a, b, c);
  double sum = 0;
  for (int at = 0; at < 400 * 400; at++) sum += c[at];
  DIR *tasks = opendir("/proc/self/task");
  for (struct dirent *task; (task = readdir(tasks));) threads += task->d_name[0] != '.';
  printf("%d threads, sum %a\n", threads, sum);
  return 0;
}
