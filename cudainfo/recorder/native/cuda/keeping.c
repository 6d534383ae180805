// Between a dump and the driver's abort, the GPU is halted but its memory can still be copied. This starts the
// keeper that `cudainfo run` left in the record's folder, and copies what that asks for. See capture/held_process.py.
#include "driver.h"

#include <limits.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MOST_COPIED = 1 << 20, LONGEST_DELAY = 4800 };  // Bytes at a time, and milliseconds.
typedef struct { u64 context, address, size; } Request;  // With no context, it is for the host's memory.
typedef struct { u64 serial, address, size; char handle[64]; } Export;

static char keeper[PATH_MAX + 16];
static bool can_export;
static __typeof__(posix_spawn) *spawn;
static Export exports[MOST_RESOURCES];  // By the resources' slots.

// Looked up now, since the dynamic linker's lock may be held later.
__attribute__((constructor)) static void start(void) { spawn = look_up(RTLD_NEXT, "posix_spawn"); }

static void find_keeper(Header *fresh) {
  snprintf(keeper, sizeof keeper, "%s/keeper", record_folder());
  if (!has_dumps || !*record_folder() || access(keeper, R_OK)) *keeper = 0;
  can_export = *keeper;
}
BEFORE_OPENING(find_keeper)

bool keeps_memory(void) { return *keeper; }

// A thread that waits in a free or a launch holds the context's lock. The keeper then needs a handle from beforehand.
void export_for_keeper(u64 address, u64 size) {
  Ticket ticket = LOAD(can_export) ? resource_find(DEVICE_MEMORY, address) : (Ticket){0, 0};
  Export export = {ticket.serial, address, size, ""};
  if (!ticket.serial) return;
  if (ASK(cuIpcGetMemHandle, export.handle, address)) exports[ticket.slot] = export;
  else STORE(can_export, false);
}

static bool sent(int socket, const void *data, u64 size) {
  ssize_t count = 0;
  for (; size && (count = send(socket, data, size, MSG_NOSIGNAL)) > 0; size -= count) data = (const char *)data + count;
  return !size;
}

static bool sent_exports(int socket) {
  for (u64 slot = 0; slot < header->resources.count; slot++) {
    const Resource *entry = entry_at(&header->resources, slot);
    bool is_current = entry->serial == exports[slot].serial && entry->handle == exports[slot].address && !entry->ended;
    if (is_current && !sent(socket, &exports[slot], sizeof *exports)) return false;
  }
  return sent(socket, &(Export){0}, sizeof *exports);
}

static const void *copied(Request request) {
  static u64 context, stream;
  static void *buffer;
  if (!request.context) return (void *)request.address;
  if (request.size > MOST_COPIED) return NULL;
  if (request.context != context) {
    context = 0;
    if (!ASK(cuCtxPushCurrent_v2, request.context) || !ASK(cuStreamCreate, &stream, NON_BLOCKING)) return NULL;
    if (!buffer && !ASK(cuMemHostAlloc, &buffer, MOST_COPIED, PORTABLE)) return NULL;
    context = request.context;
  }
  bool is_copied = ASK(cuMemcpyDtoHAsync_v2, buffer, request.address, request.size, stream);
  return is_copied && ASK(cuStreamSynchronize, stream) ? buffer : NULL;
}

static void *serve(void *argument) {
  int socket = (intptr_t)argument, mode = RELAXED_CAPTURE;
  is_inside = true;
  Request request;
  if (!sent_exports(socket)) return NULL;
  (void)ASK(cuThreadExchangeStreamCaptureMode, &mode);
  while (recv(socket, &request, sizeof request, MSG_WAITALL) == sizeof request) {
    const void *data = copied(request);
    u64 size = data ? request.size : 0;
    if (!sent(socket, &size, sizeof size) || !sent(socket, data, size)) break;
  }
  return NULL;
}

static bool started_keeper(int socket) {
  char pid[16], *words[] = {"sh", keeper, pid, NULL};
  snprintf(pid, sizeof pid, "%u", header->pid);
  posix_spawn_file_actions_t actions;
  posix_spawnattr_t how;
  // Old C libraries would otherwise fork, and run the program's handlers.
  return !posix_spawnattr_init(&how) && !posix_spawnattr_setflags(&how, POSIX_SPAWN_USEVFORK) &&
         !posix_spawn_file_actions_init(&actions) && !posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO) &&
         !spawn(&(pid_t){0}, "/bin/sh", &actions, &how, words, (char *[]){NULL});
}

static void keep_memory(void) {
  int ends[2];
  pthread_t server;
  u64 deadline = now() / 1000000 + LONGEST_DELAY;
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) || !started_keeper(ends[1])) return;
  close(ends[1]);
  if ((pthread_create ?: driver.pthread_create)(&server, NULL, serve, (void *)(intptr_t)ends[0])) return;
  struct pollfd closed = {ends[0], POLLRDHUP, 0};
  for (int64_t left; (left = deadline - now() / 1000000) > 0 && left <= LONGEST_DELAY;)
    if (poll(&closed, 1, left) > 0) break;
}

void abort_after_dump(void) {
  static bool has_begun;
  if (*keeper && has_dump_begun() && !__atomic_exchange_n(&has_begun, true, __ATOMIC_RELAXED)) keep_memory();
  abort();
}
