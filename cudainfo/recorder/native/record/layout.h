// The record's layout. cudainfo/recorder/structures.py reads these declarations, so they keep to a simple form:
// no padding, no pointers, and unions only to give one member two names.
#pragma once
#include "../base/base.h"

enum { FORMAT = 4 };
#define SINCE(format)  // The members that follow are not in earlier formats, and read as zero there.
#define APPENDED       // Added at an entry's end with no new format. It reads as zero where the entry lacks it.

typedef struct {
  u64 offset;
  u32 entry_size, capacity;
  u64 count;  // Entries ever written. This exceeds the capacity once a ring buffer has wrapped.
} Table;

typedef struct { char byte[1]; } Byte;  // The entry of a table of bytes.

typedef struct {
  char magic[8];
  u32 format, pid;
  u64 started;    // When the recorder was loaded. Times are nanoseconds since 1970.
  u64 moment;     // The exact time of the dump; set only in a copy saved beside one.
  u64 dump_time;  // That dump's own timestamp, in seconds.
  u64 lost;       // The number of resources that did not fit.
  u64 forgotten;  // The latest end time among the resources whose entries were reused.
  Table resources, launches, kernels, names;
  char unseen[360];  // Space-separated functions that the program may have called unrecorded.
  SINCE(2)
  u64 ended;        // When the process was found gone; set only in a copy saved for one that left no dump.
  u64 launched;     // The number of kernels and graphs launched.
  u32 stack_flags;  // With Python's minor version in the second byte.
  u32 in_nccl;      // The number of threads that are inside a call to NCCL.
  u32 lost_captures, lost_collectives;
  Table frames, codes, texts, captures, communicators, collectives;
  SINCE(3)
  u64 dump_began;            // When the driver began to dump the process.
  u64 cancelled;             // When a signal came to end the job; set, like `ended`, only in a saved copy.
  Table arguments;           // A ring buffer of bytes. No launch's arguments wrap around its end.
  Table captured_arguments;  // Bytes: each CapturedArguments is followed by its own.
  SINCE(4)
  Table tensors;
  u32 pytorch_flags, lost_tensors;
} Header;

enum { STACKS_OFF = 1, STACKS_FULL = 2, UNKNOWN_PYTHON = 4 };
enum { LOST_LAUNCHES = 1, LOST_ARGUMENTS = 2, LOST_COOPERATION = 4 };  // The bits of lost_captures.
enum Kind { DEVICE_MEMORY = 1, HOST_MEMORY, MANAGED_MEMORY, ARRAY, TEXTURE, SURFACE, RESERVATION, DEVICE, FAILURE,
            BLOCK, OVERRUN };
enum { OUTLIVES_CONTEXT = 1, BELONGS_TO_GRAPH = 2 };

// An entry is written from `check` back to its first word, so it is complete if the two are equal.
typedef struct {
  u64 serial;
  u32 kind, flags;
  u32 made_by, ended_by;  // Offsets in the names.
  u64 context, handle, made, ended;
  u64 values[6];
  SINCE(2)
  u32 made_from, ended_from;  // Stacks.
  SINCE(1)
  u64 check;
} Resource;

// A call that failed. It lies among the names, at the first value of its resource. What is unknown is 0.
typedef struct {
  u64 time, times, has_later_launch;
  u64 size, free, total;  // The bytes that were asked for, and the device's.
  u64 in_tensors;         // By PyTorch's own count, where it was its allocator that gave up.
  u32 is_of_pytorch, status, retried, native_stack;
  u32 kind;  // Of the memory; 0 for a launch.
  u32 kernel, grid[3], block[3], cluster[3], shared, blocks_per_sm;
  u32 kernel_threads, static_shared, local, registers, most_dynamic, required_cluster[3], allows_large_cluster;
  u32 most_threads, most_block[3], most_grid[3], most_registers, sms, most_shared;
} Failure;
enum { FROM_SAME_STACK = 1, FOR_SAME_VARIABLE = 2, OF_SAME_KERNEL = 4 };  // How a later call that succeeded was alike.

// A block is a structure that is changed in place, among the names. The blocks' resources come first in their table.
// Each has one of these as its handle, and the offset and the size as its values. Add members only at the end.
enum Block { GUARD_CHECK = 1, NAN_CHECK, PROGRESS, HOST_CALLS, TESTS };

// The checks' counters have records of the same names in cudainfo/model/checks.py.
typedef struct {
  u64 guarded, without_room, in_pools, unsupported, unchecked_slack, on_host, unknown_pytorch;
} GuardCoverage;
// An OVERRUN is a write to an allocation's slack. Its handle is the address. Its values are the size, the first and the
// end of the changed bytes as offsets from the allocation's end, when it was made, the slack's size, and
// the stack of its free.

typedef struct {
  u64 scanned, captured, in_part, replays, bytes;
  u64 without_floats, untyped, of_nccl, without_scanner, unscanned_replays;
  u64 with_nans[7];  // By the Sighting of nan/scan.h, as are these:
  u32 first_kernels[7], first_stacks[7];
} NanCoverage;

enum Action { KERNEL = 1, GRAPH, STREAM_SYNC, CONTEXT_SYNC, FAILED, VALUE_WAIT, EVENT_RECORD, EVENT_WAIT,
              COPY, HOST_FUNCTION };  // The last two are only a Work's.
enum { BLOCKING_STREAM = 1, MAY_OVERLAP = 2 };
// Older records have neither bit of a pair.
enum { COOPERATIVE = 4, NOT_COOPERATIVE = 8, INSIDE_NCCL = 16, OUTSIDE_NCCL = 32 };
enum { AFTER_DRIVER_WORK = 64, BEFORE_DRIVER_WORK = 128 };  // As has_driver_work was at the launch.
enum { LEGACY_STREAM = 1, PER_THREAD_STREAM = 2 };

typedef struct {
  u64 number;
  u64 returned;  // The latest call number when the call returned; 0 until then.
  u64 time, context, stream, stream_handle;
  u64 ordinal;  // Position among the context's kernel launches, not counting those that had already failed.
  u32 action, flags, kernel;
  u32 grid[3], block[3], cluster[3];
  SINCE(2)
  u32 stack;
  // The first names are a wait's. The second are a kernel's, which has zeros here in format 2.
  union { u32 condition, shared; };  // The driver's flags with the size in the second byte; dynamic shared memory.
  union { u64 subject, arguments; };  // The address or the event; the arguments' position plus 1, or 0.
  union { u32 value_low, arguments_size; };
  union { u32 value_high, parameters; };  // An offset in the names: each one's offset and size, as in "0:8 8:4 ".
  SINCE(1)
  u64 check;
} Launch;

typedef struct {
  u64 first_launch;
  u64 stream;  // 0 once it has been launched in several.
  u32 name, configuration;  // The second is Triton's key for it, or 0. Both are offsets in the names.
  APPENDED u64 launches;    // Outside graphs.
  APPENDED u32 largest_grid[3], largest_block[3];
  // A debugger sets these. It is told of a launch that counts down the `left` of the kernel `counter` to 0, and is
  // told again after the launch of a kernel that `is_awaited`.
  APPENDED u32 counter, is_awaited;
  APPENDED u64 left;
} Kernel;

// The oldest work in a stream that has not finished.
enum Stage { RUNNING = 1, AFTER_OTHER_WORK, HELD_BY_HOST, AFTER_HELD_WORK, BEING_LAUNCHED };
typedef struct {
  u64 order, launch, time, stream_handle;  // `launch` is its number, if it has a Launch.
  u64 collective;                          // The latest one's number when it was queued.
  u64 lasted;                              // For how long it has been seen in its stage.
  u32 action, stage, kernel, stack;
  u32 unfinished, unused;  // In its stream, with itself.
} Work;
// It is written as a Resource is. The earliest work comes first.
enum { MOST_STREAMS = 32 };
typedef struct { u64 time, busy; Work oldest[32]; u64 check; } Streams;
typedef struct { u64 allocated, in_tensors; Streams streams; } Progress;  // The first two are bytes on the GPUs.

// What a debugger is told. It asks for a copy of an image by giving a size, and is then told where to write that.
typedef struct { u64 image, size, copy, is_written; } Offer;
typedef struct { u32 kernel, has_returned, is_drained; } LaunchNotice;

// A stack is the index of its innermost frame, or 0. The offset is in a function's bytecode, or in a loaded file.
typedef struct { u32 caller, code, offset; } Frame;
// Two codes join stacks in PyTorch's backward pass. IN_PASS has the thread's own stack as its offset, and a PASS as its
// caller. That has the forward operation's stack as its offset, and as its caller the call or the pass that began it.
enum { IN_PASS = 1000000001, PASS };

// Bytes in the texts. The width is that of a Python string's characters, or 0 for a path from the dynamic linker.
typedef struct { u32 offset, size, width; } Span;

// A Python function, or a loaded file.
typedef struct {
  Span file, name, lines;
  u32 first_line;
  u64 file_size, file_time;
} Code;

// A kernel launch that was captured into a graph. Equal ones are kept once.
typedef struct {
  u32 kernel, stack, grid[3], block[3];
  APPENDED u32 flags;  // As a Launch's.
} Capture;
typedef struct {
  u32 capture, shared, size;
  SINCE(4)
  u32 unused;
  u64 time;  // Of the latest capture with these arguments.
} CapturedArguments;

enum { HAS_PYTORCH = 1, SEES_BLOCKS = 2, SEES_SHAPES = 4 };  // The bits of pytorch_flags.
enum { HAS_TYPE = 1, HAS_SHAPE = 2, HAS_STRIDES = 4 };

// A block of PyTorch's allocator. It is written as a Resource is, and what its flags stand for is added afterwards.
typedef struct {
  u64 serial, address, block, made, ended;  // `block` is the size that the allocator rounded up to.
  u32 made_from, ended_from, device, flags;
  u32 type, dimensions;  // c10::ScalarType's number.
  u64 size;              // In bytes; known with the type.
  u64 extents[10];       // The shape, then any strides.
  u64 check;
} Tensor;

// A graph's launch has its kernels in the place of arguments, each followed by its own. `parameters` is 0 without them.
typedef struct { u32 kernel, grid[3], block[3], shared, parameters, size; } GraphKernel;

typedef struct {
  u64 id;  // The same in every rank, or 0 if its creation was not seen.
  u64 handle, called;
  u32 size, rank;  // Both 0 for the result of a split, until it is used.
} Communicator;

enum Operation {
  ALL_REDUCE = 1, ALL_GATHER, REDUCE_SCATTER, BROADCAST, REDUCE, ALL_TO_ALL, GATHER, SCATTER, SEND, RECEIVE
};
enum { IS_CAPTURED = 1, IS_REFUSED = 2 };
enum { UNTIMED = 2000000000 };  // An `on_gpu` of at least this says nothing.

typedef struct {
  u64 number, time, stream_handle, elements;
  u64 sequence;     // Among the communicator's collectives, or its sends to or receives from that peer.
  u64 last_launch;  // The latest launch number when it was called.
  u32 communicator, operation, type, reduction, peer, flags, stack;
  u32 on_gpu;  // Microseconds for which its kernel has been seen running. It is added to in place.
  u64 check;
} Collective;
