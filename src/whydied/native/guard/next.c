/* Finds the allocator that comes after ours. Every child inherits LD_PRELOAD, and one with jemalloc must keep it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "internal.h"

/* In the order of the fields of Next. */
static const char *const NAMES[] = {
    "malloc", "calloc", "realloc", "free",     "memalign", "aligned_alloc", "posix_memalign", "malloc_usable_size",
    "mmap",   "munmap", "mremap",  "mprotect",
};
enum { FUNCTIONS = sizeof NAMES / sizeof *NAMES, ALLOCATOR_FUNCTIONS = 8 };

/* Before glibc 2.34 dlsym itself calls calloc, and does without the block if it gets none. */
static void *no_block(size_t count, size_t size) {
  (void)count, (void)size;
  return NULL;
}

static Next found = {.calloc = no_block};

/* The first call comes before there is a second thread, since starting one allocates. */
const Next *next(void) {
  static bool has_begun;
  if (!has_begun) {
    has_begun = true;
    void *functions[FUNCTIONS];
    for (size_t i = 0; i < FUNCTIONS; i++) functions[i] = dlsym(RTLD_NEXT, NAMES[i]);
    _Static_assert(sizeof functions == sizeof found, "a name for each field");
    memcpy(&found, functions, sizeof found);
  }
  return &found;
}

static struct link_map *module_of(const void *address, Dl_info *info) {
  void *module;
  return dladdr1(address, info, &module, RTLD_DL_LINKMAP) ? module : NULL;
}

static struct link_map *glibc(Dl_info *info) { return module_of(gnu_get_libc_version(), info); }

/* The address of malloc itself may be a stub in a program that is not position-independent. */
bool has_other_allocator(void) {
  Dl_info info;
  const void *first = dlsym(RTLD_DEFAULT, "malloc_usable_size"), *after_ours = (const void *)next()->malloc;
  return module_of(first, &info) != module_of(NAMES, &info) || module_of(after_ours, &info) != glibc(&info);
}

static void *dynamic_table(const struct link_map *module, ElfW(Sxword) tag) {
  for (const ElfW(Dyn) *entry = module->l_ld; entry->d_tag; entry++)
    if (entry->d_tag == tag) return (void *)entry->d_un.d_ptr;
  return NULL;
}

/* Looks a name up in the GNU hash table: four words of header, a Bloom filter, the buckets, and then the chains. */
static ElfW(Sym) * symbol_in(const struct link_map *module, const char *name) {
  ElfW(Sym) *symbols = dynamic_table(module, DT_SYMTAB);
  const char *names = dynamic_table(module, DT_STRTAB);
  const uint32_t *table = dynamic_table(module, DT_GNU_HASH);
  if (!symbols || !names || !table) return NULL;
  const uint32_t *buckets = table + 4 + 2 * table[2], *chains = buckets + table[0];
  uint32_t hash = 5381;
  for (const char *letter = name; *letter; letter++) hash = hash * 33 + (uint8_t)*letter;
  for (uint32_t i = buckets[hash % table[0]]; i; i = chains[i - table[1]] & 1 ? 0 : i + 1)
    if (strcmp(names + symbols[i].st_name, name) == 0) return symbols + i;
  return NULL;
}

/* The symbol table is in a module's first segment, which on Arm holds its code too. */
static int protection_of_symbols(const ElfW(Ehdr) * header) {
  const ElfW(Phdr) *segment = (const void *)((const char *)header + header->e_phoff);
  while (segment->p_type != PT_LOAD) segment++;
  return PROT_READ | (segment->p_flags & PF_X ? PROT_EXEC : 0);
}

/* ctypes.CDLL("libc.so.6").free, and a library loaded with RTLD_DEEPBIND, look in glibc before they look in ours.
 * glibc would abort on a guarded block, so this makes its own symbols lead to our functions. */
void redirect_glibc(void) {
  Dl_info info;
  const struct link_map *ours = module_of(NAMES, &info), *theirs = glibc(&info);
  if (!ours || !theirs) return;
  int protection = protection_of_symbols(info.dli_fbase);
  for (size_t i = 0; i < ALLOCATOR_FUNCTIONS; i++) {
    ElfW(Sym) *from = symbol_in(theirs, NAMES[i]), *to = symbol_in(ours, NAMES[i]);
    if (!from || !to) continue;
    void *start = (void *)((uintptr_t)&from->st_value & -(uintptr_t)getpagesize());
    if (next()->mprotect(start, 1, protection | PROT_WRITE)) continue;
    from->st_value = ours->l_addr + to->st_value - theirs->l_addr;
    next()->mprotect(start, 1, protection);
  }
}
