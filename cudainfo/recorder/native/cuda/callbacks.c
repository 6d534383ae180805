// Hooks for the host functions and callbacks that a stream runs.
#include "flush.h"

static int call_host(Hook *hook, int (*call)(u64, void *, void *), u64 stream, void *function, void *data) {
  return before_work(stream_meant(hook, stream)), before_host_wait(), call(stream, function, data);
}
WRAP_STREAMED(cuLaunchHostFunc, call_host, (u64 stream, void *function, void *data), (stream, function, data))

#define CALLBACK u64 stream, void *function, void *data, unsigned flags
static int call_back(Hook *hook, int (*call)(CALLBACK), CALLBACK) {
  return before_work(stream_meant(hook, stream)), before_host_wait(), call(stream, function, data, flags);
}
WRAP_STREAMED(cuStreamAddCallback, call_back, (CALLBACK), (stream, function, data, flags))
WRAP_SUFFIXED(cuLaunchHostFunc, _v2, _ptsz, call_back, (CALLBACK), (stream, function, data, flags))
