// What python.c and unwinding.c find on the calling thread's stack, for frames.c to keep.
#pragma once
#include "../record/record.h"

enum { MOST_DEPTH = 256 };

typedef struct { const char *bytes; u64 size; u32 width; } Text;
typedef struct { Text file, name, lines; u32 first_line; } Function;

// `code` is a Python code object, or the name of a loaded file. Frames come innermost first.
typedef struct { u64 code, identity; u32 offset; u64 frame; } Found;

static inline bool has_address(const struct dl_phdr_info *info, u64 address) {
  for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++)
    if (part->p_type == PT_LOAD && address - info->dlpi_addr - part->p_vaddr < part->p_memsz) return true;
  return false;
}

// python.c
u32 python_frames(Found *found, u32 most);
bool python_digest(u64 *digest);  // Of the frames, or 0 if there are none. Fails until frames have been read once.
Function python_function(u64 code);
Text python_local(const Found *found, const char *name);  // Empty unless that variable is a string.
u32 python_minor(void);  // 0 in a program that is no CPython.
bool is_python_unknown(void);
void python_after_fork(void);

// unwinding.c
u32 native_stack(void);
u32 stack_of_function(void *function);  // One frame, which names it; 0 if it lies in no file.

// frames.c. Call with the lock held.
u32 keep_stack(const Found *found, u32 count, bool is_python);
u32 keep_frame(Frame frame);
void spell_path(Text file, char *path);  // Needs no lock. A path takes up to twice the text's size.

// stacks.c
u32 stack_here(void);  // 0 if there is none to be had.
u32 brief_stack_here(void);  // Quicker: in a backward pass, it has native frames only if they may be the user's.
u32 native_stack_here(void);  // Tells which library made a call, where stack_here gives Python's frames.
extern PER_THREAD u32 current_pass;  // The PASS that the thread works for, or 0.
extern PER_THREAD bool is_in_extension;  // Whether the pass is at a node that is not one of PyTorch's own.
Text triton_key(void);  // Of the kernel that Triton is launching in this thread; otherwise empty.
