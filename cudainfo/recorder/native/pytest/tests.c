// Notes which test pytest is running, by the variable that it sets. A launch's number then tells its test.
#include "tests.h"
#include "../record/record.h"

#include <stdlib.h>
#include <unistd.h>

#define VARIABLE "PYTEST_CURRENT_TEST"
#define LAST_PHASE " (teardown)"
#define EXPORTED __attribute__((visibility("default")))

static TestEntry *entries;
static u64 serial, latest, launched_before;
static pid_t setter;
static int (*next_setenv)(const char *, const char *, int), (*next_unsetenv)(const char *);

// With the lock held. A phase that launched nothing gives up its place, so that the ring reaches far back.
static void note_test(void) {
  const char *text = getenv(VARIABLE) ?: "";
  TestEntry entry = {.serial = ++serial, .after = header->launches.count};
  size_t size = strnlen(text, sizeof entry.text + 1);
  entry.flags = (LOAD(setter) == getpid() ? 0 : IS_INHERITED) | (size > sizeof entry.text ? IS_CUT : 0);
  memcpy(entry.text, text, size - (size > sizeof entry.text));
  latest += header->launched != launched_before;
  launched_before = header->launched;
  publish(&entries[latest % MOST_TESTS], &entry, sizeof entry);
}

static void add_tests(Header *opened) {
  entries = add_block(TESTS, MOST_TESTS * sizeof *entries);
  latest = launched_before = 0;
  note_test();
}
AFTER_OPENING(add_tests)

// A process that has not used CUDA gets no record for this.
static int changed(int status) {
  KEEPING_ERRNO;
  STORE(setter, getpid());
  if (LOAD(header) && record_lock()) note_test(), record_unlock();
  return status;
}

// Another library's constructor can set a variable before this one's has run.
__attribute__((constructor)) static void find_functions(void) {
  if (!next_unsetenv) next_setenv = look_up(RTLD_NEXT, "setenv"), next_unsetenv = look_up(RTLD_NEXT, "unsetenv");
}

EXPORTED int setenv(const char *name, const char *value, int replaces) {
  find_functions();
  int status = next_setenv(name, value, replaces);
  return status || strcmp(name, VARIABLE) ? status : changed(status);
}

// pytest removes the variable after the last phase. A test that clears its environment is still running.
EXPORTED int unsetenv(const char *name) {
  find_functions();
  const char *text = getenv(VARIABLE);
  bool was_last = text && strlen(text) > strlen(LAST_PHASE) && !strcmp(strchr(text, 0) - strlen(LAST_PHASE), LAST_PHASE);
  int status = next_unsetenv(name);
  return status || !was_last || strcmp(name, VARIABLE) ? status : changed(status);
}
