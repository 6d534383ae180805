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
  u64 waited_after;  // The latest order when its stream last waited for an event.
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

static Queue *queues, *running;  // The second had the work that ran at the last look.
static Mark *orphans;  // Those whose context has ended.
static u64 orders;
static u32 pauses;
static bool is_followed, launches_block, has_thread, is_looking;

static void begin_afresh(Header *opened) {
  queues = running = NULL, pauses = 0, has_thread = is_looking = false;
  is_followed = has_dumps && *record_folder();
  launches_block = *(getenv("CUDA_LAUNCH_BLOCKING") ?: "") == '1';
  if (is_followed) progress = add_block(PROGRESS, sizeof *progress);
}
AFTER_OPENING(begin_afresh)

// The call that the work carries out, if it is a kernel of NCCL's.
static Collective *collective_of(const Work *work) {
  if (!work->collective) return NULL;
  const char *name = entry_at(&header->names, ((Kernel *)entry_at(&header->kernels, work->kernel))->name);
  Collective *call = entry_at(&header->collectives, (work->collective - 1) % MOST_COLLECTIVES);
  return call->number == work->collective && strstr(name, "nccl") ? call : NULL;
}

// For a collective that may have run beside earlier work, which then got the samples.
static void leave_untimed(const Work *work) {
  Collective *call = collective_of(work);
  if (call) call->on_gpu = UNTIMED;
}

static void take_back(Queue *queue, Mark **spares) {
  Mark *mark = queue->oldest;
  if (running && running->oldest && running->oldest->work.order < mark->work.order) leave_untimed(&mark->work);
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
  bool has_legacy = queue->stream == LEGACY_STREAM || held->stream == LEGACY_STREAM;
  return queue->oldest->waited_after >= held->oldest->work.order ||
         (has_legacy && queue->is_blocking && held->is_blocking);
}

static bool is_held(const Queue *queue) { return queue->oldest->work.stage > AFTER_OTHER_WORK; }

// Work can wait only for earlier work, by an event or for a hardware queue or an SM. So the earliest one runs.
static enum Stage stage_of(const Queue *queue, bool is_any_held) {
  const Work *work = &queue->oldest->work;
  if (work->stage == RUNNING) return RUNNING;
  if (work->action == VALUE_WAIT || work->action == HOST_FUNCTION) return HELD_BY_HOST;
  // The driver may be compiling a kernel. A large graph begins to run before its call returns.
  if (LOAD(queue->oldest->state) == RESERVED && work->action == KERNEL && !launches_block) return BEING_LAUNCHED;
  for (const Queue *earlier = queues; is_any_held && earlier != queue; earlier = earlier->next)
    if (is_held(earlier) && may_wait_for(queue, earlier)) return AFTER_HELD_WORK;
  return running ? AFTER_OTHER_WORK : RUNNING;
}

static Queue *merged(Queue *one, Queue *other) {
  Queue *first, **link = &first;
  while (one && other) {
    Queue **earlier = one->oldest->work.order < other->oldest->work.order ? &one : &other;
    *link = *earlier, link = &(*earlier)->next, *earlier = *link;
  }
  return *link = one ?: other, first;
}

// Drops the queues that are empty, and orders the others by their oldest work. Run `at` has 2 ** at of them.
static void sort_queues(void) {
  Queue *runs[32] = {0};
  for (Queue *queue; (queue = queues);) {
    queues = queue->next, queue->next = NULL;
    int at = 0;
    for (; queue->oldest && runs[at]; runs[at++] = NULL) queue = merged(runs[at], queue);
    if (queue->oldest) runs[at] = queue;
    else item_remove(QUEUES, (u64)queue->context, queue->stream), free(queue);
  }
  for (int at = 0; at < 32; at++) queues = merged(runs[at], queues);
}

static void sample(const Work *work, u64 elapsed) {
  Collective *call = work->stage == RUNNING ? collective_of(work) : NULL;
  if (call && call->on_gpu < UNTIMED) call->on_gpu += elapsed / 1000;
  if (work->stage == AFTER_OTHER_WORK && running->oldest->work.action == COPY) leave_untimed(work);
}

static void look(void) {
  static Streams seen;
  record_lock();
  // It comes first, so that what has only waited for it does not seem to have ended before it.
  if (running) advance(running, STRIDE), advance(running, 1);
  for (Queue *queue = queues; queue; queue = queue->next) advance(queue, STRIDE), advance(queue, 1);
  running = NULL, sort_queues();
  bool is_any_held = false;
  // A process that was stopped, or a clock that was set, adds little.
  u64 time = now(), elapsed = time - seen.time < LONGEST_INTERVAL ? time - seen.time : 0;
  seen.time = time, seen.busy = 0;
  for (Queue *queue = queues; queue; queue = queue->next, seen.busy++) {
    Work *work = &queue->oldest->work;
    enum Stage stage = stage_of(queue, is_any_held);
    work->lasted = stage == work->stage ? work->lasted + elapsed : 0;
    work->stage = stage, work->unfinished = queue->count;
    if (stage == RUNNING) running = queue;
    is_any_held |= is_held(queue), sample(work, elapsed);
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
  const Item *wait = LOAD(has_host_waits) ? item_find(EVENT_WAITS, launch->context, group_of(launch)) : NULL;
  mark->next = NULL, mark->state = RESERVED, mark->waited_after = wait ? wait->value : 0;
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
  if (!LOAD(is_followed) || !LOAD(has_host_waits) || is_captured(stream)) return;
  Launch place = {.context = current_context()};
  if (!record_lock()) return;
  describe_stream(&place, stream);
  Item *item = item_add(EVENT_WAITS, place.context, group_of(&place));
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
