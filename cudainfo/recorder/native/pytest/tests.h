// The record's block of tests. cudainfo/recorder/running_tests.py reads these declarations, as it does layout.h's.
#pragma once
#include "../base/base.h"

enum { MOST_TESTS = 16 };
enum { IS_INHERITED = 1, IS_CUT = 2 };

// A value of PYTEST_CURRENT_TEST, or none. The block is a ring of these, each written as a Resource is.
typedef struct {
  u64 serial;
  u64 after;  // The latest call number when it was set.
  u64 flags;
  char text[480];
  u64 check;
} TestEntry;
