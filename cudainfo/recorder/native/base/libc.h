// A child process inherits the preload even where its C library is an older one, or musl, as in a container.
// A symbol or version that is missing there would keep it from starting. So the recorder is linked without
// versions, uses only what glibc 2.17 has, and takes what musl lacks as optional.
#pragma once
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <pthread.h>

#define OPTIONAL __attribute__((weak, visibility("default")))
#pragma weak dlvsym
#pragma weak dladdr1
#pragma weak pthread_create
#pragma weak pthread_getspecific
OPTIONAL int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *object);
int __cxa_atexit(void (*function)(void *), void *argument, void *object);

static inline int is_glibc(void) { return dlvsym != NULL; }

static inline void at_fork(void (*prepare)(void), void (*parent)(void), void (*child)(void)) {
  if (__register_atfork) __register_atfork(prepare, parent, child, NULL);
}
