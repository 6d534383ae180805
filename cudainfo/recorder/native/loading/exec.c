// Keeps the recorder in a child that keeps the dump variables, as when a script sets LD_PRELOAD for its allocator.
// That child's faults could otherwise be missed. This may run after vfork, so it only uses the stack.
#include "../base/base.h"

#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#define PRELOAD "LD_PRELOAD="
#define EXPORTED __attribute__((visibility("default")))
#define SPAWNING pid_t *pid, const char *file, const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *how
typedef char *const *Words;
typedef int Exec(const char *, Words, Words);
typedef int Spawn(SPAWNING, Words, Words);

static const char *own_path;
static Exec *next_execve, *next_execvpe;
static Spawn *next_spawn, *next_spawnp;
static int (*next_fexecve)(int, Words, Words), (*next_system)(const char *);
static FILE *(*next_popen)(const char *, const char *);

// Another library's constructor can start a program before this one's has run.
__attribute__((constructor)) static void find_functions(void) {
  if (next_spawnp) return;
  Dl_info info;
  if (dladdr(&own_path, &info)) own_path = info.dli_fname;
  next_execve = look_up(RTLD_NEXT, "execve"), next_execvpe = look_up(RTLD_NEXT, "execvpe");
  next_fexecve = look_up(RTLD_NEXT, "fexecve");
  next_system = look_up(RTLD_NEXT, "system"), next_popen = look_up(RTLD_NEXT, "popen");
  next_spawn = look_up(RTLD_NEXT, "posix_spawn"), next_spawnp = look_up(RTLD_NEXT, "posix_spawnp");
}

static size_t count_of(Words words) {
  size_t count = 0;
  while (words[count]) count++;
  return count;
}

// An inner `cudainfo run` brings its own.
static bool lacks_recorder(Words environment) {
  find_functions();
  return own_path && asks_for_dumps(environment) && !strstr(value_in(environment, PRELOAD) ?: "", "/recorder-");
}

// Returns the result of `call`, in which `environment` has the recorder.
#define RETURN_WITH_RECORDER(call)                                                                           \
  if (!lacks_recorder(environment)) return call;                                                             \
  const char *theirs = value_in(environment, PRELOAD) ?: "";                                                 \
  char preload[sizeof PRELOAD + strlen(theirs) + 1 + strlen(own_path)], *changed[count_of(environment) + 2]; \
  environment = with_recorder(environment, theirs, preload, changed);                                        \
  return call

static Words with_recorder(Words environment, const char *theirs, char *preload, char **changed) {
  strcpy(stpcpy(stpcpy(stpcpy(preload, PRELOAD), theirs), *theirs ? ":" : ""), own_path);
  char **end = changed;
  for (; *environment; environment++)
    if (strncmp(*environment, PRELOAD, strlen(PRELOAD))) *end++ = *environment;
  end[0] = preload, end[1] = NULL;
  return changed;
}

EXPORTED int execve(const char *file, Words words, Words environment) {
  RETURN_WITH_RECORDER(next_execve(file, words, environment));
}

EXPORTED int execvpe(const char *file, Words words, Words environment) {
  RETURN_WITH_RECORDER(next_execvpe(file, words, environment));
}

EXPORTED int execv(const char *file, Words words) { return execve(file, words, environ); }
EXPORTED int execvp(const char *file, Words words) { return execvpe(file, words, environ); }

EXPORTED int posix_spawn(SPAWNING, Words words, Words environment) {
  RETURN_WITH_RECORDER(next_spawn(pid, file, actions, how, words, environment));
}

EXPORTED int posix_spawnp(SPAWNING, Words words, Words environment) {
  RETURN_WITH_RECORDER(next_spawnp(pid, file, actions, how, words, environment));
}

EXPORTED int fexecve(int file, Words words, Words environment) {
  RETURN_WITH_RECORDER(next_fexecve(file, words, environment));
}

// The C library's own versions of what follows call none of the above.
#define LISTED(name, exec, environment)                                                          \
  EXPORTED int name(const char *file, const char *first, ...) {                                  \
    va_list list;                                                                                \
    size_t count = 1;                                                                            \
    va_start(list, first);                                                                       \
    for (const char *word = first; word; word = va_arg(list, const char *)) count++;             \
    va_end(list);                                                                                \
    char *words[count];                                                                          \
    va_start(list, first);                                                                       \
    for (size_t at = 0; at < count; at++) words[at] = at ? va_arg(list, char *) : (char *)first; \
    Words given = environment;                                                                   \
    va_end(list);                                                                                \
    return exec(file, words, given);                                                             \
  }
LISTED(execl, execve, environ)
LISTED(execlp, execvpe, environ)
LISTED(execle, execve, va_arg(list, Words))

// These take no environment, so the shell is told to add the recorder.
#define SHELL_START "export LD_PRELOAD=\"${LD_PRELOAD:+$LD_PRELOAD:}\"'"
#define RETURN_IN_SHELL(call)                                                      \
  if (!lacks_recorder(environ) || !command || strchr(own_path, '\'')) return call; \
  char longer[sizeof SHELL_START + strlen(own_path) + 3 + strlen(command)];        \
  strcpy(stpcpy(stpcpy(stpcpy(longer, SHELL_START), own_path), "'; "), command);   \
  command = longer;                                                                \
  return call

EXPORTED int system(const char *command) { RETURN_IN_SHELL(next_system(command)); }
EXPORTED FILE *popen(const char *command, const char *mode) { RETURN_IN_SHELL(next_popen(command, mode)); }
