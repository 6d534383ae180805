// Reads the calling thread's Python frames from the interpreter's memory, with no GIL and no call into it.
// That is safe: a thread's frames stand still while it is in a C function, and they keep their code alive.
#include "stacks.h"

#include <limits.h>

OPTIONAL extern const char _PyRuntime[], PyCode_Type[], PyUnicode_Type[], PyBytes_Type[];
OPTIONAL extern const unsigned long Py_Version;         // From 3.11 on.
OPTIONAL extern const char PyAIter_Check[];             // From 3.10 on.
OPTIONAL extern const char _Py_MergeZeroLocalRefcount[];  // Only in free-threaded builds.

// Offsets in CPython's structures. The tests run every one of these versions.
typedef struct {
  int finalizing;                          // In the runtime; 0 where the runtime's own table of offsets has it.
  int thread_id, frame, in_cframe;         // In a thread state. The frame may be one pointer further.
  int previous, code, instruction, owner;  // In a frame.
  int file, name, first_line, lines, bytecode;  // In a code object.
  int ascii_text, other_text;                   // In a compact string.
  int variable_names, variables, items;         // In a code object, a frame and a tuple.
} Layout;
enum { FIRST_MINOR = 10, FIRST_WITH_SERIAL = 12, FIRST_WITHOUT_KEY = 15, NONE = -1 };
static const Layout layouts[] = {
    [10 - FIRST_MINOR] = {.finalizing = 16, .thread_id = 176, .frame = 24, .in_cframe = NONE,
                          .previous = 24, .code = 32, .instruction = 96, .owner = NONE,
                          .file = 104, .name = 112, .first_line = 40, .lines = 120, .bytecode = NONE,
                          .ascii_text = 48, .other_text = 72, .variable_names = 72, .variables = 352, .items = 24},
    [11 - FIRST_MINOR] = {.finalizing = 24, .thread_id = 152, .frame = 56, .in_cframe = 8,
                          .previous = 48, .code = 32, .instruction = 56, .owner = 69,
                          .file = 112, .name = 120, .first_line = 72, .lines = 136, .bytecode = 184,
                          .ascii_text = 48, .other_text = 72, .variable_names = 96, .variables = 72, .items = 24},
    [12 - FIRST_MINOR] = {.finalizing = 24, .thread_id = 136, .frame = 56, .in_cframe = 0,
                          .previous = 8, .code = 0, .instruction = 56, .owner = 70,
                          .file = 112, .name = 120, .first_line = 68, .lines = 136, .bytecode = 192,
                          .ascii_text = 40, .other_text = 56, .variable_names = 96, .variables = 72, .items = 24},
    [13 - FIRST_MINOR] = {.finalizing = 0, .thread_id = 152, .frame = 72, .in_cframe = NONE,
                          .previous = 8, .code = 0, .instruction = 56, .owner = 70,
                          .file = 112, .name = 120, .first_line = 68, .lines = 136, .bytecode = 200,
                          .ascii_text = 40, .other_text = 56, .variable_names = 96, .variables = 72, .items = 24},
    [14 - FIRST_MINOR] = {.finalizing = 0, .thread_id = 152, .frame = 72, .in_cframe = NONE,
                          .previous = 8, .code = 0, .instruction = 56, .owner = 74,
                          .file = 112, .name = 120, .first_line = 68, .lines = 136, .bytecode = 208,
                          .ascii_text = 40, .other_text = 56, .variable_names = 96, .variables = 80, .items = 32},
    [15 - FIRST_MINOR] = {.finalizing = 0, .thread_id = 176, .frame = 72, .in_cframe = NONE,
                          .previous = 8, .code = 0, .instruction = 56, .owner = 74,
                          .file = 112, .name = 120, .first_line = 68, .lines = 136, .bytecode = 208,
                          .ascii_text = 40, .other_text = 56, .variable_names = 96, .variables = 80, .items = 32},
};

// The offsets that every version shares.
enum { TYPE = 8, LENGTH = 16 };         // In any object, and in a string or bytes.
enum { BYTES = 32, TEXT_STATE = 32 };   // In bytes, and in a string.
enum { CODE_FLAGS = 48, SERIAL = 92 };  // In a code object.
enum { FINALIZING_OFFSET = 32 };        // In the runtime's own table of offsets.
enum { WIDTH_SHIFT = 2, WIDTH_MASK = 7, IS_COMPACT = 1 << 5, IS_ASCII = 1 << 6 };  // The bits of a string's state.
enum { IS_FUNCTION = 1, FIRST_OWNER_IN_C = 3, TAG_BITS = 3, CODE_UNIT = 2 };
enum { FINAL_RELEASE = 0xF0, MOST_THREAD_LOCALS = 512, MOST_VARIABLES = 64 };

static bool is_checked, is_refused;
static u64 slots[2];  // One more than the keys, or than the places among its thread-locals, that hold a thread state.
static PER_THREAD const u64 *thread_locals;
static PER_THREAD u64 thread_local_count, checked_state;
static PER_THREAD bool has_searched;

u32 python_minor(void) { return !_PyRuntime ? 0 : &Py_Version ? Py_Version >> 16 & 0xFF : PyAIter_Check ? 10 : 9; }

static const Layout *layout(void) {
  u32 at = python_minor() - FIRST_MINOR;
  bool is_usual = !_Py_MergeZeroLocalRefcount && (!&Py_Version || (Py_Version & 0xFF) == FINAL_RELEASE);
  return is_usual && at < sizeof layouts / sizeof *layouts && !LOAD(is_refused) ? &layouts[at] : NULL;
}

bool is_python_unknown(void) { return _PyRuntime && !layout(); }

// The interpreter makes its key anew in a child.
void python_after_fork(void) { slots[0] = slots[1] = checked_state = has_searched = 0; }

// Until one whole stack has been read, a wrong layout must not crash the program.
__attribute__((cold, noinline)) static u64 doubtful_word(u64 address) {
  u64 value = 0;
  return peek(address, &value), value;
}

static inline u64 word_if(bool is_safe, u64 address) {
  u64 value;
  if (!is_safe) return doubtful_word(address);
  return memcpy(&value, (void *)address, sizeof value), value;
}

static inline u64 word(u64 address) { return word_if(LOAD(is_checked), address); }

static int find_thread_locals(struct dl_phdr_info *info, size_t size, void *unused) {
  if (!has_address(info, (u64)_PyRuntime)) return 0;
  for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++)
    if (part->p_type == PT_TLS && part->p_align >= 8 && (thread_locals = info->dlpi_tls_data))
      thread_local_count = part->p_memsz / 8 < MOST_THREAD_LOCALS ? part->p_memsz / 8 : MOST_THREAD_LOCALS;
  return 1;
}

static bool has_key(void) { return python_minor() < FIRST_WITHOUT_KEY; }

static u64 in_slot(u64 slot) {
  if (has_key()) return slot ? (u64)pthread_getspecific(slot - 1) : 0;
  return slot && slot <= thread_local_count ? thread_locals[slot - 1] : 0;
}

static bool is_own_state(const Layout *python, u64 state) {
  u64 thread;
  if (state && state != checked_state && peek(state + python->thread_id, &thread) && thread == (u64)pthread_self())
    checked_state = state;
  return state && state == checked_state;
}

// Where the interpreter keeps it is private, so it is searched for. Of keys, the interpreter's is the oldest.
// Of two thread-locals, one is cleared while the GIL is released.
static u64 thread_state(const Layout *python) {
  if (!has_searched) {
    has_searched = true;
    if (!has_key()) each_object(find_thread_locals, NULL);
    u64 last = LOAD(slots[0]) ? 0 : has_key() ? PTHREAD_KEYS_MAX : thread_local_count;
    for (u64 slot = 1, found = 0; slot <= last && found < (has_key() ? 1 : 2); slot++)
      if (is_own_state(python, in_slot(slot))) STORE(slots[found++], slot);
  }
  for (int at = 0; at < 2; at++)
    if (is_own_state(python, in_slot(LOAD(slots[at])))) return checked_state;
  return 0;
}

static inline Text text_at(const Layout *python, u64 object) {
  u64 state = word(object + TEXT_STATE), width = state >> WIDTH_SHIFT & WIDTH_MASK;
  if (word(object + TYPE) != (u64)PyUnicode_Type || !(state & IS_COMPACT)) return (Text){"", 0, 1};
  u64 start = object + (state & IS_ASCII ? python->ascii_text : python->other_text);
  return (Text){(const char *)start, word(object + LENGTH) * width, width};
}

static inline Function function_at(const Layout *python, u64 code) {
  u64 lines = word(code + python->lines);
  u64 size = word(lines + TYPE) == (u64)PyBytes_Type ? word(lines + LENGTH) : 0;
  return (Function){text_at(python, word(code + python->file)), text_at(python, word(code + python->name)),
                    {(const char *)lines + BYTES, size, 1}, word(code + python->first_line)};
}

Function python_function(u64 code) { return function_at(&layouts[python_minor() - FIRST_MINOR], code); }

static Text doubtful_text(const Layout *python, u64 object) {
  return doubtful_word(object + TYPE) == (u64)PyUnicode_Type ? text_at(python, object) : (Text){0};
}

// The frame keeps the string alive, and a string never changes.
Text python_local(const Found *found, const char *name) {
  const Layout *python = &layouts[python_minor() - FIRST_MINOR];
  u64 names = doubtful_word(found->code + python->variable_names), count = doubtful_word(names + LENGTH);
  for (u64 at = 0; at < count && at < MOST_VARIABLES; at++) {
    Text each = doubtful_text(python, doubtful_word(names + python->items + 8 * at));
    if (each.size == strlen(name) && !memcmp(each.bytes, name, each.size))
      return doubtful_text(python, doubtful_word(found->frame + python->variables + 8 * at) & ~(u64)TAG_BITS);
  }
  return (Text){0};
}

// Runs for every frame of every launch, so it reads only the end. The object's header lies before a short text.
static inline u64 end_of(Text text) {
  u64 last = 0, earlier = 0;
  if (text.size) memcpy(&last, text.bytes + text.size - 8, 8);
  if (text.size >= 16) memcpy(&earlier, text.bytes + text.size - 16, 8);
  if (text.size && text.size < 8) last >>= 8 * (8 - text.size);
  return last + earlier * 0x100000001B3ull + (text.size << 40);
}

static inline u64 start_of(Text text) {
  u64 sum = 0, part;
  for (u64 at = 0; at + 8 <= text.size && at < 128; at += 8)
    memcpy(&part, text.bytes + at, 8), sum = (sum << 7 | sum >> 57) + part * 0x9E3779B97F4A7C15ull;
  return sum;
}

// An address can be reused by other code, as when a notebook's cell is run again.
// Reading its texts costs more than all the rest, so a function goes by its serial number where Python has one.
// What `eval` makes does not, since a loop could fill the record with it.
__attribute__((noinline)) static u64 identity_by_texts(const Layout *python, u64 code) {
  Function function = function_at(python, code);
  u64 place = mix(mix(mix(0, code), end_of(function.file)), function.first_line);
  return place ^ mix(mix(mix(1, start_of(function.lines)), end_of(function.name)), end_of(function.lines));
}

// Fills `found` unless it is NULL. It is compiled twice, since it is most of the cost of recording PyTorch.
__attribute__((always_inline)) static inline u32 walk(bool is_safe, Found *found, u32 most, u64 *digest) {
  const Layout *known = layout();
  if (!known || !pthread_getspecific) return 0;
  const Layout python = *known;
  const bool has_serials = known >= &layouts[FIRST_WITH_SERIAL - FIRST_MINOR];
  // A finalizing interpreter frees the frames of its other threads.
  u64 runtime = (u64)_PyRuntime, finalizing = (u64)python.finalizing ?: word(runtime + FINALIZING_OFFSET);
  u64 state = word(runtime + finalizing) ? 0 : thread_state(known);
  u64 frame = state ? word(state + python.frame) : 0, sum = 0;
  if (frame && python.in_cframe != NONE) frame = word(frame + python.in_cframe);
  u32 count = 0;
  for (u32 left = 2 * most; frame && count < most && left--; frame = word_if(is_safe, frame + python.previous)) {
    // The word that ends with that byte, since it may be the last of a mapping.
    if (python.owner != NONE && word_if(is_safe, frame + python.owner - 7) >> 56 >= FIRST_OWNER_IN_C) continue;
    u64 code = word_if(is_safe, frame + python.code) & ~(u64)TAG_BITS;
    if (!code || word_if(is_safe, code + TYPE) != (u64)PyCode_Type) {
      if (LOAD(is_checked)) continue;
      STORE(is_refused, true);
      return 0;
    }
    u64 instruction = word_if(is_safe, frame + python.instruction);
    u32 offset = python.bytecode == NONE ? CODE_UNIT * (u32)instruction : instruction - code - python.bytecode;
    u32 serial = has_serials ? word_if(is_safe, code + SERIAL) : 0;
    u64 identity = mix(code * 0x100000001B3ull, serial);
    if (!serial || !(word_if(is_safe, code + CODE_FLAGS) & IS_FUNCTION)) {
      // The main module is in every stack.
      static PER_THREAD struct { u64 by_serial, by_texts; } last;
      if (!serial || last.by_serial != identity)
        last.by_texts = identity_by_texts(known, code), last.by_serial = identity;
      identity = last.by_texts;
    }
    if (found) found[count] = (Found){code, identity, offset, frame};
    sum = mix(sum, identity + offset), count++;
  }
  if (count && !LOAD(is_checked)) STORE(is_checked, true);
  return *digest = sum, count;
}

u32 python_frames(Found *found, u32 most) { return walk(LOAD(is_checked), found, most, &(u64){0}); }

bool python_digest(u64 *digest) {
  if (!LOAD(is_checked)) return false;
  return *digest = 0, walk(true, NULL, MOST_DEPTH, digest), true;
}
