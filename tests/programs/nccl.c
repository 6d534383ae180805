// Stands in for libnccl.so.2, with NCCL's signatures. A call launches a kernel as NCCL's does, and moves no data.
#include <cuda.h>
#include <stdlib.h>

typedef struct { int size, rank; } Communicator;
typedef struct { char bytes[128]; } UniqueId;
enum { INVALID_ARGUMENT = 4, IN_PROGRESS = 7 };

// The name and shape of the kernel in the dump that the tests use.
static const char kernel[] = "_Z10ncclKernelIiLi4EEvPVT_PS0_b";
static int depth, has_work;
static Communicator **late_place, *late;

static int launch(void) {
  has_work = depth;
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
