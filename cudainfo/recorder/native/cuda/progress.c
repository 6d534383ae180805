// Learns which work has finished. Each piece is followed in its stream by a mark: the record of an untimed event, which
// gives the GPU nothing to do. A thread asks after the marks, and writes each stream's oldest one into the record.
#include "flush.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

// Nanoseconds between two looks. With NCCL they are also samples of how long each rank waits.
enum { INTERVAL = 50000000, NCCL_INTERVAL = 10000000, LONGEST_INTERVAL = 1000000000 };
enum { BACKLOG = 64, STRIDE = 16 };  // A launching thread takes marks back too, so that few are needed.

struct Mark {
  Mark *next;
  u64 event;
  enum { RESERVED, RECORDED, VOID } state;
  Work work;
};

// A stream that has unfinished work, or had some at the last look.
typedef struct Queue {
  struct Queue *next;
  Context *context;
  u64 stream;
  bool is_blocking;
  Mark *oldest, *newest;
  u32 count, next_check;
} Queue;

static Queue *queues;
static Mark *orphans;  // Those whose context has ended.
static u64 orders;
static u32 pauses;
static bool is_followed, launches_block, has_thread, is_looking;

static void begin_afresh(Header *opened) {
  queues = NULL, pauses = 0, has_thread = is_looking = false;
  is_followed = has_dumps && *record_folder();
  launches_block = *(getenv("CUDA_LAUNCH_BLOCKING") ?: "") == '1';
  if (is_followed) progress = add_block(PROGRESS, sizeof *progress);
}
AFTER_OPENING(begin_afresh)

static void take_back(Queue *queue, Mark **spares) {
  Mark *mark = queue->oldest;
  queue->oldest = mark->next, queue->count--;
  mark->next = *spares, *spares = mark;
}

// Takes back the finished marks, asking after one in `stride`. Releases the lock meanwhile.
static void advance(Queue *queue, u32 stride) {
  for (;;) {
    Mark *last = NULL, *mark = queue->oldest;
    u32 passed = 0;
    for (; mark && passed < stride && __atomic_load_n(&mark->state, __ATOMIC_ACQUIRE); mark = mark->next)
      last = mark, passed++;
    if (passed < stride || (last->state == VOID && stride > 1)) return;
    u64 order = last->work.order, event = last->state == RECORDED ? last->event : 0;
    record_unlock();
    // An error means that the context is dead, and runs nothing.
    bool is_over = !event || driver.cuEventQuery(event) != NOT_READY;
    record_lock();
    if (!is_over) return;
    while (queue->oldest && queue->oldest->work.order <= order) take_back(queue, &queue->context->spare_marks);
  }
}

static bool may_wait_for(const Queue *queue, const Queue *held) {
  const Item *wait = item_find(EVENT_WAITS, 0, queue->oldest->work.stream_handle);
  bool has_legacy = queue->stream == LEGACY_STREAM || held->stream == LEGACY_STREAM;
  return (wait && wait->value >= held->oldest->work.order) || (has_legacy && queue->is_blocking && held->is_blocking);
}

// Work can wait only for earlier work, by an event or for a hardware queue or an SM. So the earliest one runs.
static enum Stage stage_of(const Queue *queue) {
  const Work *work = &queue->oldest->work;
  if (work->action == VALUE_WAIT || work->action == HOST_FUNCTION) return HELD_BY_HOST;
  // The driver may be compiling a kernel. A large graph begins to run before its call returns.
  if (LOAD(queue->oldest->state) == RESERVED && work->action == KERNEL && !launches_block) return BEING_LAUNCHED;
  enum Stage stage = RUNNING;
  for (const Queue *earlier = queues; earlier != queue; earlier = earlier->next) {
    enum Stage theirs = earlier->oldest->work.stage;
    if (theirs == RUNNING) stage = AFTER_OTHER_WORK;
    else if (theirs != AFTER_OTHER_WORK && may_wait_for(queue, earlier)) return AFTER_HELD_WORK;
  }
  return stage;
}

// Drops the queues that are empty, and orders the others by their oldest work.
static void sort_queues(void) {
  Queue *queue = queues, *next, **link;
  for (queues = NULL; queue; queue = next) {
    next = queue->next;
    if (!queue->oldest) {
      item_remove(QUEUES, (u64)queue->context, queue->stream), free(queue);
      continue;
    }
    for (link = &queues; *link && (*link)->oldest->work.order < queue->oldest->work.order;) link = &(*link)->next;
    queue->next = *link, *link = queue;
  }
}

static void add_to_collective(const Work *work, u64 elapsed) {
  const char *name = entry_at(&header->names, ((Kernel *)entry_at(&header->kernels, work->kernel))->name);
  if (!work->collective || !strstr(name, "nccl")) return;
  Collective *call = entry_at(&header->collectives, (work->collective - 1) % MOST_COLLECTIVES);
  if (call->number == work->collective && call->on_gpu < 1u << 31) call->on_gpu += elapsed / 1000;
}

static void look(void) {
  static Streams seen;
  record_lock();
  for (Queue *queue = queues; queue; queue = queue->next) advance(queue, STRIDE), advance(queue, 1);
  sort_queues();
  // A process that was stopped, or a clock that was set, adds little.
  u64 time = now(), elapsed = time - seen.time < LONGEST_INTERVAL ? time - seen.time : 0;
  seen.time = time, seen.busy = 0;
  for (Queue *queue = queues; queue; queue = queue->next, seen.busy++) {
    Work *work = &queue->oldest->work;
    enum Stage stage = stage_of(queue);
    work->lasted = stage == work->stage ? work->lasted + elapsed : 0;
    work->stage = stage, work->unfinished = queue->count;
    if (stage == RUNNING) add_to_collective(work, elapsed);
    if (seen.busy < MOST_STREAMS) seen.oldest[seen.busy] = *work;
  }
  publish(&progress->streams, &seen, sizeof seen);
  record_unlock();
}

static void *watch(void *unused) {
  is_inside = true;
  prctl(PR_SET_NAME, "cudainfo");
  (void)ASK(cuThreadExchangeStreamCaptureMode, &(int){RELAXED_CAPTURE});
  for (;;) {
    nanosleep(&(struct timespec){0, LOAD(header->collectives.count) ? NCCL_INTERVAL : INTERVAL}, NULL);
    __atomic_store_n(&is_looking, true, __ATOMIC_SEQ_CST);
    if (!__atomic_load_n(&pauses, __ATOMIC_SEQ_CST) && !has_dump_begun()) look();
    __atomic_store_n(&is_looking, false, __ATOMIC_RELEASE);
  }
  return NULL;
}

void pause_watching(void) {
  __atomic_add_fetch(&pauses, 1, __ATOMIC_SEQ_CST);
  while (header && __atomic_load_n(&is_looking, __ATOMIC_SEQ_CST)) nap();
}

void resume_watching(void) { __atomic_sub_fetch(&pauses, 1, __ATOMIC_RELEASE); }

// A thread that calls exit in a signal handler may hold the lock that the watcher waits for.
static void stop_watching(void *unused) { is_inside ? STORE(pauses, 1 << 30) : pause_watching(); }

static void start_watching(void) {
  KEEPING_ERRNO;
  sigset_t all, before;
  // The program's signals must go to its own threads.
  sigfillset(&all), sigprocmask(SIG_SETMASK, &all, &before);
  if (!(pthread_create ?: driver.pthread_create)(&(pthread_t){0}, NULL, watch, NULL))
    __cxa_atexit(stop_watching, NULL, NULL);
  sigprocmask(SIG_SETMASK, &before, NULL);
}

static Queue *queue_of(Context *context, const Launch *launch) {
  Item *item = item_add(QUEUES, (u64)context, launch->stream);
  Queue *queue = item ? (Queue *)item->value : NULL;
  if (queue || !item || !(queue = malloc(sizeof *queue))) return queue;
  *queue = (Queue){queues, context, launch->stream, launch->flags & BLOCKING_STREAM, .next_check = BACKLOG};
  item->value = (u64)queue;
  return queues = queue;
}

static Mark *spare_mark(Context *context) {
  Mark **spares = context->spare_marks ? &context->spare_marks : &orphans, *mark = *spares;
  if (mark) *spares = mark->next;
  else mark = malloc(sizeof *mark);
  if (mark && spares == &orphans) mark->event = 0;
  return mark;
}

Mark *reserve_mark(Context *context, const Launch *launch) {
  Queue *queue = is_followed && context && driver.cuEventQuery ? queue_of(context, launch) : NULL;
  Mark *mark = queue ? spare_mark(context) : NULL;
  if (!mark) return NULL;
  mark->next = NULL, mark->state = RESERVED;
  mark->work = (Work){.order = ++orders, .launch = launch->number, .time = launch->time, .action = launch->action,
                      .stream_handle = launch->stream_handle, .collective = header->collectives.count,
                      .kernel = launch->kernel, .stack = launch->stack};
  if (queue->oldest) queue->newest->next = mark;
  else queue->oldest = mark, queue->next_check = BACKLOG;
  queue->newest = mark;
  bool is_due = ++queue->count >= queue->next_check, is_first = !has_thread;
  if (mark->event && !is_due && !is_first) return mark;
  has_thread = true;
  record_unlock();
  if (is_first) start_watching();
  WITHIN(context);
  if (!mark->event && !ASK(cuEventCreate, &mark->event, DISABLE_TIMING)) mark->event = 0;
  record_lock();
  if (is_due) advance(queue, STRIDE), queue->next_check = queue->count + BACKLOG;
  return mark;
}

void place_mark(Mark *mark, int status) {
  if (!mark) return;
  bool is_placed = status == SUCCESS && mark->event && ASK(cuEventRecord, mark->event, mark->work.stream_handle);
  __atomic_store_n(&mark->state, is_placed ? RECORDED : VOID, __ATOMIC_RELEASE);
}

int marked(enum Action action, u64 stream, int status) {
  if (status != SUCCESS || !LOAD(is_followed) || is_captured(stream)) return status;
  Launch work = {.action = action, .context = current_context(), .time = about_now()};
  if (action != COPY) work.stack = stack_here();
  if (!record_lock()) return status;
  describe_stream(&work, stream);
  Mark *mark = reserve_mark(context_of(work.context), &work);
  return record_unlock(), place_mark(mark, SUCCESS), status;
}

void note_event_wait(u64 stream) {
  if (!LOAD(is_followed) || !LOAD(has_host_waits) || !record_lock()) return;
  Item *item = item_add(EVENT_WAITS, 0, stream);
  if (item) item->value = orders;
  record_unlock();
}

void forget_marks(u64 handle) {
  if (!record_lock()) return;
  Context *context = known_context(handle);
  for (Queue *queue = context ? queues : NULL; queue; queue = queue->next)
    while (queue->context == context && queue->oldest) take_back(queue, &orphans);
  for (Mark *mark; context && (mark = context->spare_marks); orphans = mark)
    context->spare_marks = mark->next, mark->next = orphans;
  record_unlock();
}
