// Looks up symbols past the recorder's own dlsym, and reads dynamic sections.
#include "base.h"

#ifdef __x86_64__
#define OLDEST_GLIBC "GLIBC_2.2.5"
#else
#define OLDEST_GLIBC "GLIBC_2.17"
#endif

Dlsym *libc_dlsym, *next_dlsym;

u64 dynamic_value(const ElfW(Dyn) *dynamic, long tag) {
  for (const ElfW(Dyn) *entry = dynamic; entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == tag) return entry->d_un.d_val;
  return 0;
}

// Whether the dynamic linker has already added the base depends on its version and on the object.
void *dynamic_table(u64 base, const ElfW(Dyn) *dynamic, long tag) {
  u64 value = dynamic_value(dynamic, tag);
  return (void *)(value && value < base ? base + value : value);
}

// For musl, which has no dlvsym with which to find the real dlsym. The symbol must exist.
static void *exported_beside(void *function, const char *symbol) {
  Dl_info info;
  struct link_map *map;
  dladdr(function, &info);
  dlinfo(dlopen(info.dli_fname, RTLD_LAZY), RTLD_DI_LINKMAP, &map);
  const ElfW(Sym) *each = dynamic_table(map->l_addr, map->l_ld, DT_SYMTAB);
  while (strcmp((char *)dynamic_table(map->l_addr, map->l_ld, DT_STRTAB) + each->st_name, symbol)) each++;
  return (void *)(map->l_addr + each->st_value);
}

// Sanitizers call dlsym before they are initialised, so no other C library function may be called here.
void find_dlsym(void) {
  if (__atomic_load_n(&next_dlsym, __ATOMIC_ACQUIRE)) return;
  libc_dlsym = is_glibc() ? dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC) : exported_beside(dlopen, "dlsym");
  __atomic_store_n(&next_dlsym, libc_dlsym(RTLD_NEXT, "dlsym"), __ATOMIC_RELEASE);
}

void *look_up(void *library, const char *symbol) { return find_dlsym(), libc_dlsym(library, symbol); }
