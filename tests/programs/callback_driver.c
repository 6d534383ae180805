// Stands in for libcuda.so.1 with one stream, whose callbacks run in a thread of their own. Stream 0xCA is being
// captured. Under `cudainfo run`, it answers a request for a dump with a copy of the file that DUMP names.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct { long stream; void *function, *data; int has_status; } Work;
static int pending;
Work captured;

static void *run(void *given) {
  Work work = *(Work *)given;
  if (work.has_status) ((void (*)(long, int, void *))work.function)(work.stream, 7, work.data);
  else ((void (*)(void *))work.function)(work.data);
  __atomic_sub_fetch(&pending, 1, __ATOMIC_RELEASE);
  return free(given), NULL;
}

static int queue(Work work) {
  pthread_t thread;
  if (!work.function || work.stream == 0xBAD) return 1;
  if (work.stream == 0xCA) return captured = work, 0;
  __atomic_add_fetch(&pending, 1, __ATOMIC_RELAXED);
  pthread_create(&thread, NULL, run, memcpy(malloc(sizeof work), &work, sizeof work));
  return pthread_detach(thread);
}

int cuLaunchHostFunc(long stream, void *function, void *data) { return queue((Work){stream, function, data, 0}); }
int cuLaunchHostFunc_v2(long stream, void *function, void *data, int mode) { return queue((Work){stream, function, data, 0}); }
int cuStreamAddCallback(long stream, void *function, void *data, int flags) { return queue((Work){stream, function, data, 1}); }
int cuStreamIsCapturing(long stream, int *status) { return *status = stream == 0xCA, 0; }
int cuStreamQuery(long stream) { return stream == 0xF0 ? fork() : 0; }

// It spins, as the real one does.
int cuStreamSynchronize(long stream) {
  while (__atomic_load_n(&pending, __ATOMIC_ACQUIRE)) sched_yield();
  return 0;
}

static char *named_by(const char *variable) {
  char host[256], *name, *pattern = getenv(variable), *start = strstr(pattern, "%h.%p");
  gethostname(host, sizeof host);
  return asprintf(&name, "%.*s%s.%d%s", (int)(start - pattern), pattern, host, getpid(), start + 5) < 0 ? NULL : name;
}

static void *dump_on_request(void *unused) {
  char *pipe = named_by("CUDA_COREDUMP_PIPE"), byte;
  if (mkfifo(pipe, 0600) || read(open(pipe, O_RDWR), &byte, 1) < 1) return NULL;
  sendfile(creat(named_by("CUDA_COREDUMP_FILE"), 0600), open(getenv("DUMP"), O_RDONLY), NULL, 1 << 30);
  _exit(134);
}

int cuInit(int flags) {
  pthread_t thread;
  char *folder, *device;  // A process that uses a GPU is known by this mapping.
  if (getenv("DUMP") && asprintf(&folder, "%s.%d", getenv("DUMP"), getpid()) > 0 && asprintf(&device, "%s/dev", folder) > 0) {
    mkdir(folder, 0700), mkdir(device, 0700);
    mmap(NULL, 1, PROT_READ, MAP_SHARED, openat(open(device, O_RDONLY), "nvidia-uvm", O_RDWR | O_CREAT, 0600), 0);
  }
  return getenv("DUMP") ? pthread_create(&thread, NULL, dump_on_request, NULL) : 0;
}
