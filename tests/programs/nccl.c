// Stands in for libnccl.so.2, with NCCL's signatures. A call launches a kernel as NCCL's does, and moves no data.
#include <cuda.h>
#include <pthread.h>
#include <stdlib.h>

typedef struct { int size, rank; } Communicator;
typedef struct { char bytes[128]; } UniqueId;
enum { INVALID_ARGUMENT = 4, IN_PROGRESS = 7 };

// The name and shape of the kernel in the dump that the tests use.
static const char kernel[] = "_Z10ncclKernelIiLi4EEvPVT_PS0_b";
static int depth, has_work;
static Communicator **late_place, *late;

// With NCCL_CTA_POLICY_ZERO there is no kernel: the stream waits for each peer's counter, before and after its copies.
// A communicator that does not block does that in a thread of its own.
enum { BY_KERNEL, BY_COPIES, BY_COPIES_IN_THREAD };
int policy;
unsigned rounds;
CUdeviceptr counters = 0x9000;

static void *wait_for_peers(void *unused) {
  for (int side = 0; side < 2; side++) {
    CUstreamBatchMemOpParams waits[2];
    rounds++;
    for (int peer = 0; peer < 2; peer++)
      waits[peer] = (CUstreamBatchMemOpParams){.waitValue = {CU_STREAM_MEM_OP_WAIT_VALUE_32, counters, .value = rounds,
                                                             CU_STREAM_WAIT_VALUE_EQ}};
    cuStreamBatchMemOp(NULL, 2, waits, 0);
  }
  return NULL;
}

static int launch(void) {
  pthread_t thread;
  has_work = depth;
  if (!depth && policy == BY_COPIES) return wait_for_peers(NULL), 0;
  if (!depth && policy) return pthread_create(&thread, NULL, wait_for_peers, NULL), pthread_join(thread, NULL);
  return depth ? 0 : cuLaunchKernel((CUfunction)kernel, 4, 1, 1, 256, 1, 1, 0, NULL, NULL, NULL);
}

static Communicator *made(int size, int rank) {
  Communicator *one = malloc(sizeof *one);
  return *one = (Communicator){size, rank}, one;
}

int ncclCommInitRank(Communicator **place, int size, UniqueId id, int rank) { return *place = made(size, rank), 0; }
int ncclCommCount(Communicator *one, int *size) { return *size = one->size, 0; }
int ncclCommUserRank(Communicator *one, int *rank) { return *rank = one->rank, 0; }
int ncclCommDestroy(Communicator *one) { return free(one), 0; }

// Always into pairs. With a configuration it does not block, and the handle comes with the next ncclGroupEnd.
int ncclCommSplit(Communicator *parent, int color, int key, Communicator **place, void *configuration) {
  *place = NULL, late = made(2, key), late_place = place;
  return configuration ? IN_PROGRESS : (*place = late, late_place = NULL, 0);
}

int ncclGroupStart(void) { return depth++, 0; }
int ncclGroupEnd(void) {
  if (late_place) *late_place = late, late_place = NULL;
  return !--depth && has_work ? launch() : 0;
}

#define REST Communicator *one, CUstream stream
int ncclAllReduce(void *from, void *to, size_t count, int type, int reduction, REST) {
  return type < 0 ? INVALID_ARGUMENT : launch();
}
int ncclAllGather(void *from, void *to, size_t count, int type, REST) { return launch(); }
int ncclBroadcast(void *from, void *to, size_t count, int type, int root, REST) { return launch(); }
int ncclSend(void *from, size_t count, int type, int peer, REST) { return launch(); }
int ncclRecv(void *to, size_t count, int type, int peer, REST) { return launch(); }

// These return their configuration, to show that it arrived.
#define CONFIGURED(name, ...) \
  int name##Config(void *from, void *to, size_t count, int type, ##__VA_ARGS__, REST, long config) { \
    return launch() + config; \
  }
CONFIGURED(ncclAllReduce, int reduction)
CONFIGURED(ncclReduceScatter, int reduction)
CONFIGURED(ncclReduce, int reduction, int root)
CONFIGURED(ncclAllGather)
CONFIGURED(ncclAlltoAll)
CONFIGURED(ncclBroadcast, int root)
CONFIGURED(ncclGather, int root)
CONFIGURED(ncclScatter, int root)

// Functions that the recorder has no hook for, and a plugin's kind of symbol.
int ncclGetVersion(int *version) { return *version = 23100, 0; }
int ncclSignal(int peer, int index, int context, unsigned flags, REST) { return launch(); }
double ncclFromTheFuture(long a, double x, long b, long c, long d, long e, long f, long g, float y, UniqueId id) {
  return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + x * y + id.bytes[127];
}
int ncclNetPlugin_v9 = 77;
