// Stands in for libcudadebugger.so.1, with a dump that begins and is never written.
#include <pthread.h>
#include <unistd.h>

static void *dump(void *unused) { usleep(500000), _exit(134); }
static void *nothing(void *unused) { return NULL; }
void begin_only(void) { pthread_create(&(pthread_t){0}, NULL, nothing, NULL); }
void begin(void) { pthread_create(&(pthread_t){0}, NULL, dump, NULL); }
