// Forks while another thread uses the dynamic linker, or makes the recorder use it. No child hangs without the recorder.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int cuMemAlloc_v2(unsigned long *address, size_t size);
static const char *mode;
static void *maths;

static void *allocate(void *unused) { return cuMemAlloc_v2(&(unsigned long){0}, 1), NULL; }

static void *keep_busy(void *unused) {
  for (pthread_t thread;;) {
    if (!strcmp(mode, "dlopen")) dlclose(dlopen("libutil.so.1", RTLD_NOW));
    if (!strcmp(mode, "dlsym")) dlsym(maths, "cos");
    if (!strcmp(mode, "unwind")) pthread_create(&thread, NULL, allocate, NULL), pthread_join(thread, NULL);
  }
}

int main(int count, char **words) {
  mode = words[1], maths = dlopen("libm.so.6", RTLD_NOW);
  allocate(NULL);
  pthread_create(&(pthread_t){0}, NULL, keep_busy, NULL);
  int hung = 0, status;
  for (int round = 0; round < 400 && !hung; round++) {
    usleep(200);
    if (!fork()) {
      alarm(10);
      dlsym(maths, "sin");
      // Beside a thread that loads libraries, this would hang with no recorder too.
      if (strcmp(mode, "dlopen")) dlopen("libutil.so.1", RTLD_NOW);
      _exit(0);
    }
    hung += wait(&status) > 0 && WIFSIGNALED(status);
  }
  printf("%d hung\n", hung);
  fflush(stdout);
  _exit(0);
}
