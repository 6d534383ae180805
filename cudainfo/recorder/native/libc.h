// A child process inherits the preload even where its C library is an older one, or musl, as in a container.
// A symbol or version that is missing there would keep it from starting.
#pragma once
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <pthread.h>

#ifdef __x86_64__
#define OLDEST(on_x86) on_x86
#else
#define OLDEST(on_x86) "GLIBC_2.17"
#endif

// glibc 2.34 moved these, and gave them new versions.
#define BIND(function, on_x86) __asm__(".symver " #function ", " #function "@" OLDEST(on_x86))
BIND(dlopen, "GLIBC_2.2.5"); BIND(dlclose, "GLIBC_2.2.5"); BIND(dlerror, "GLIBC_2.2.5"); BIND(dlvsym, "GLIBC_2.2.5");
BIND(dladdr, "GLIBC_2.2.5"); BIND(dladdr1, "GLIBC_2.3.3"); BIND(dlinfo, "GLIBC_2.3.3");
BIND(pthread_getspecific, "GLIBC_2.2.5");

#define OPTIONAL __attribute__((weak, visibility("default")))
#pragma weak dlvsym
#pragma weak dladdr1
#pragma weak pthread_getspecific
OPTIONAL int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *object);

static inline int is_glibc(void) { return dlvsym != NULL; }

static inline void at_fork(void (*prepare)(void), void (*parent)(void), void (*child)(void)) {
  if (__register_atfork) __register_atfork(prepare, parent, child, NULL);
}
