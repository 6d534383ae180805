// Stands in for libcudadebugger.so.1, with a dump that begins and is never written.
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <unistd.h>

static void *dump(void *unused) { usleep(500000), _exit(134); }
static void *nothing(void *unused) { return NULL; }
void begin_only(void) { pthread_create(&(pthread_t){0}, NULL, nothing, NULL); }
void begin(void) { pthread_create(&(pthread_t){0}, NULL, dump, NULL); }

// Or with one that is written: a test names a real dump, and where the driver would put it.
char source[4096], target[4096];
void write_dump(void) {
  begin_only();
  int from = open(source, O_RDONLY), to = open(target, O_WRONLY | O_CREAT, 0644);
  while (sendfile(to, from, NULL, 1 << 30) > 0) {}
  abort();
}
