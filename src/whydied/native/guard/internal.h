/* What the checker's files call in one another. Each calls only those above it here, and .ci/lint-c refuses a circle.
 *
 * limits.c, malloc.c and guard.c come last. They hold only public functions.
 */
#ifndef WHYDIED_INTERNAL_H
#define WHYDIED_INTERNAL_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "tables.h"

#pragma GCC visibility push(hidden)

#define tables whydied_guard_tables
#define GOLDEN 0x9e3779b97f4a7c15ULL /* Spreads a key over the top bits of a product. */

enum { NATIVE_DEPTH = 24, PYTHON_DEPTH = 16 };

/* state.c. One lock covers the tables. It is never held while the loader or the interpreter might wait for us. */
extern GuardSettings settings;
extern bool armed;
extern bool is_limited; /* The program has limited its own addresses. */
void lock(void);
void unlock(void);
bool enter(void); /* False if this thread is already inside the checker. */
void leave(void);
void count_block(int which);
bool is_chosen_size(size_t size);
bool is_spared_size(size_t size);
static inline bool in_arena(const void *address) {
  return (const char *)address >= tables.start && (const char *)address < tables.end;
}
Slot *slot_at(const void *address); /* For an address in the arena. */

/* next.c. The functions that the program would call without us. */
typedef struct {
  void *(*malloc)(size_t);
  void *(*calloc)(size_t, size_t);
  void *(*realloc)(void *, size_t);
  void (*free)(void *);
  void *(*memalign)(size_t, size_t);
  void *(*aligned_alloc)(size_t, size_t);
  int (*posix_memalign)(void **, size_t, size_t);
  size_t (*malloc_usable_size)(void *);
  void *(*mmap)(void *, size_t, int, int, int, off_t);
  int (*munmap)(void *, size_t);
  void *(*mremap)(void *, size_t, size_t, int, ...);
  int (*mprotect)(void *, size_t, int);
} Next;
const Next *next(void);
bool has_other_allocator(void);
void redirect_glibc(void);

/* pages.c */
extern size_t page;
char *page_below(const char *address);
char *page_above(const char *address);
bool start_pages(void);
void *reserve(size_t size, int protection); /* A part of the reserved addresses. NULL if refused. */
bool keep_closed(char *start, size_t size, int flags);
bool has_guard_regions(void);
bool open_pages(char *start, size_t size, bool by_regions);
bool open_and_fill(char *const *pages, size_t count);
void close_pages(char *start, size_t size, bool by_regions);
bool prepare_regions(char *start, size_t size);
bool readable(const void *address);     /* Whether an aligned word there can be read, if it belongs to a frame. */
bool readable_now(const void *address); /* The same for any address, at the cost of a system call. */
void forget_readable(const char *start, size_t size);

/* depot.c. `intern` needs the lock. */
bool start_depot(void);
Id intern(const void *data, size_t size);

/* owners.c */
GuardOwner owner_of_path(const char *path, size_t size);
bool is_chosen_path(const char *path, size_t size);

/* unwind.c, which alone calls eh_frame.c. `unwind` must be called without the lock. */
typedef struct {
  uintptr_t addresses[NATIVE_DEPTH];
  size_t count;
  bool is_chosen;       /* One of the frames is in a chosen package. */
  bool needs_alignment; /* The code that called us counts on malloc's alignment, whatever the size. */
} Trace;
void start_unwinder(void);
void unwind(Trace *trace);
void hold_unwinder(void);
void release_unwinder(bool in_child);

/* python.c. `site_of` and `type_of_dead_object` need the lock. */
bool caller_is_checked(void);
bool caller_is_chosen(void);
Site site_of(const Trace *trace);
const void *type_of_dead_object(const char *start, size_t size);

/* canaries.c. All but `margin_after` need the lock. */
size_t margin_after(size_t size); /* Readable bytes to leave after a block, on top of its slack. */
void paint_canaries(const Slot *slot);
void check_canaries(Slot *slot);
_Noreturn void complain(Complaint complaint, char *address, Slot *slot);

/* arena.c. The allocating functions of this file and the next give NULL when they have no room. */
bool start_arena(void);
void *allocate_guarded(size_t size, size_t alignment, bool zeroed, const Trace *trace);
void release_guarded(void *block);

/* padded.c */
bool start_padded(void);
bool is_padded(const void *block);
void *allocate_padded(size_t size, size_t alignment);
size_t padded_size(const void *block);

/* ledger.c. `recorded` returns its block. */
void *recorded(void *block, size_t size);
void unrecord(void *block);

/* regions.c */
bool start_regions(void);

#pragma GCC visibility pop

#endif
