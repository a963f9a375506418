/* The calling thread's native stack, out to the Python that called it, at one look-up a frame.
 *
 * backtrace() would cost twice as much as all the rest of the checker. Wheels have no frame pointers.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <string.h>
#include <sys/auxv.h>

#include "eh_frame.h"
#include "internal.h"

enum { RULE_BITS = 15, LARGEST_FRAME = 1 << 20, MODULE_BITS = 9 };

/* More flags of a rule, which say whose code it is for. They are set only if the settings need them. */
enum { IN_CHECKER = 8, IN_CHOSEN = 16, NEEDS_ALIGNMENT = 32 };

/* As glibc 2.35 declares it. */
typedef struct {
  uint64_t flags;
  void *start, *end, *link_map, *eh_frame_header;
  uint64_t reserved[7];
} FoundObject;

typedef struct {
  uintptr_t address;
  const uint8_t *header;
  uint8_t flags;
} Search;

static int (*find_object)(void *address, FoundObject *found);
static uintptr_t evaluator;

/* A fork while another thread is in dl_iterate_phdr would leave the child's loader locked for good. */
static pthread_rwlock_t searching = PTHREAD_RWLOCK_INITIALIZER;

void start_unwinder(void) {
  *(void **)&find_object = dlsym(RTLD_DEFAULT, "_dl_find_object");
  evaluator = (uintptr_t)dlsym(RTLD_DEFAULT, "_PyEval_EvalFrameDefault");
}

void hold_unwinder(void) { pthread_rwlock_wrlock(&searching); }

void release_unwinder(bool in_child) {
  if (in_child)
    pthread_rwlock_init(&searching, NULL);
  else
    pthread_rwlock_unlock(&searching);
}

typedef struct dl_phdr_info Module;

static bool holds(const Module *module, uintptr_t address) {
  for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++)
    if (segment->p_type == PT_LOAD && address - module->dlpi_addr - segment->p_vaddr < segment->p_memsz) return true;
  return false;
}

static bool has_text(const Module *module, const char *text) {
  for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++)
    if (segment->p_type == PT_LOAD && (segment->p_flags & (PF_R | PF_W)) == PF_R &&
        memmem((const void *)(module->dlpi_addr + segment->p_vaddr), segment->p_filesz, text, strlen(text)))
      return true;
  return false;
}

/* Even stripped Rust has the paths of its standard library, for panics. The loader's lock covers the cache. */
static bool has_rust_or_eigen(const Module *module) {
  static struct {
    const void *module;
    bool answer;
  } known[1 << MODULE_BITS];
  size_t index = (uintptr_t)module->dlpi_phdr * GOLDEN >> (64 - MODULE_BITS);
  if (known[index].module != module->dlpi_phdr) {
    known[index].module = module->dlpi_phdr;
    known[index].answer = has_text(module, "library/core/src/") || has_text(module, "5Eigen");
  }
  return known[index].answer;
}

/* Python's objects, thread-local blocks, Rust's hash tables and Eigen's matrices need 16 bytes at any size. */
static uint8_t flags_of(const Module *module) {
  if (holds(module, (uintptr_t)flags_of)) return IN_CHECKER;
  bool is_chosen = is_chosen_path(module->dlpi_name, strlen(module->dlpi_name));
  bool needs_alignment = settings.flags & GUARD_NO_SLACK &&
                         (holds(module, evaluator) || holds(module, getauxval(AT_BASE)) || has_rust_or_eigen(module));
  return (is_chosen ? IN_CHOSEN : 0) | (needs_alignment ? NEEDS_ALIGNMENT : 0);
}

static int try_module(Module *module, size_t size, void *data) {
  (void)size;
  Search *search = data;
  if (!holds(module, search->address)) return false;
  for (const ElfW(Phdr) *segment = module->dlpi_phdr; segment < module->dlpi_phdr + module->dlpi_phnum; segment++)
    if (segment->p_type == PT_GNU_EH_FRAME) search->header = (const uint8_t *)(module->dlpi_addr + segment->p_vaddr);
  search->flags = flags_of(module);
  return true;
}

static Rule find_rule(uintptr_t address) {
  Search search = {address, NULL, 0};
  FoundObject found;
  if (find_object && !(settings.flags & (GUARD_NO_SLACK | GUARD_ONLY_CHOSEN))) {
    if (find_object((void *)address, &found) == 0) search.header = found.eh_frame_header;
  } else {
    pthread_rwlock_rdlock(&searching);
    dl_iterate_phdr(try_module, &search);
    pthread_rwlock_unlock(&searching);
  }
  Rule rule = rule_at(search.header, address, evaluator);
  rule.flags |= search.flags;
  return rule;
}

/* An entry that two threads tore fails its check, and is only a miss. */
static Rule cached_rule(uintptr_t address) {
  static struct {
    uint64_t check, bits;
  } known[1 << RULE_BITS];
  size_t index = address * GOLDEN >> (64 - RULE_BITS);
  Rule rule = {__atomic_load_n(&known[index].bits, __ATOMIC_RELAXED)};
  if ((__atomic_load_n(&known[index].check, __ATOMIC_RELAXED) ^ rule.bits) != address) {
    rule = find_rule(address);
    __atomic_store_n(&known[index].bits, rule.bits, __ATOMIC_RELAXED);
    __atomic_store_n(&known[index].check, address ^ rule.bits, __ATOMIC_RELAXED);
  }
  return rule;
}

/* Arm may sign a return address, in as many bits as the kernel leaves unused. */
static uintptr_t without_signature(uintptr_t address) {
#if defined __x86_64__
  return address;
#else
  __asm__("mov x30, %0; hint #7; mov %0, x30" : "+r"(address) : : "x30"); /* xpaclri, which older CPUs skip. */
  return address;
#endif
}

__attribute__((noinline)) void unwind(Trace *trace) {
  uintptr_t address;
  const char *stack, *frame;
#if defined __x86_64__
  __asm__ volatile("mov %%rbp, %2; mov %%rsp, %1; lea 0(%%rip), %0" : "=a"(address), "=c"(stack), "=d"(frame));
#else
  __asm__ volatile("mov %2, x29; mov %1, sp; adr %0, ." : "=&r"(address), "=&r"(stack), "=&r"(frame));
#endif
  bool has_caller = false;
  trace->is_chosen = trace->needs_alignment = false;
  for (trace->count = 0; trace->count < NATIVE_DEPTH;) {
    Rule rule = cached_rule(address);
    if (!has_caller) trace->needs_alignment = rule.flags & NEEDS_ALIGNMENT;
    has_caller |= !(rule.flags & IN_CHECKER);
    if (rule.flags & IN_CHOSEN) trace->is_chosen = true;
    if (rule.flags & RULE_IS_LAST) return;
    trace->addresses[trace->count++] = address;
    if (!(rule.flags & RULE_KNOWN)) return;
    const char *base = (rule.flags & RULE_FROM_FRAME_POINTER ? frame : stack) + rule.base;
    const char *caller = base + rule.return_address_words * 8L, *saved = base + rule.saved_frame_pointer;
    if (base <= stack || base - stack > LARGEST_FRAME || !readable(caller)) return;
    if (rule.saved_frame_pointer && !readable(saved)) return;
    if (rule.saved_frame_pointer) frame = *(const char *const *)saved;
    stack = base;
    address = without_signature(*(const uintptr_t *)caller) - 1; /* Inside the call, not after it. */
  }
}
