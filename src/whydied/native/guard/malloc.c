/* The allocator's public functions. C++'s `new`, NumPy and, with PYTHONMALLOC=malloc, Python all end here. */
#define _GNU_SOURCE
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

static void *allocate_if_chosen(size_t size, size_t alignment, bool zeroed) {
  if (!caller_is_checked()) return NULL;
  Trace trace;
  unwind(&trace);
  if (settings.flags & GUARD_ONLY_CHOSEN && !trace.is_chosen && !caller_is_chosen()) return NULL;
  if (size > page << (SIZE_CLASSES - 1) || size > UINT32_MAX || alignment > page) {
    if (size < GUARD_RESERVED) count_block(GUARD_TOO_LARGE); /* Tests ask for absurd sizes, to see them fail. */
    return NULL;
  }
  /* Our blocks would not count against the program's limit, and it may mean to run into that. */
  void *block = is_limited             ? NULL
                : is_spared_size(size) ? allocate_padded(size, alignment)
                                       : allocate_guarded(size, alignment, zeroed, &trace);
  count_block(block ? GUARD_GUARDED : GUARD_OVER_BUDGET);
  return block;
}

/* NULL if the block is to come from the next allocator. */
static void *allocate(size_t size, size_t alignment, bool zeroed) {
  if (!size) size = 1;
  if (!armed || !is_chosen_size(size) || alignment & (alignment - 1) || !enter()) return NULL;
  void *block = allocate_if_chosen(size, alignment, zeroed);
  leave();
  return block;
}

static void *new_block(size_t size) {
  void *block = allocate(size, 0, false);
  return recorded(block ? block : next()->malloc(size), size);
}

GUARD_EXPORT void *malloc(size_t size) { return new_block(size); }

GUARD_EXPORT void *calloc(size_t count, size_t size) {
  size_t total;
  void *block = __builtin_mul_overflow(count, size, &total) ? NULL : allocate(total, 0, true);
  return recorded(block ? block : next()->calloc(count, size), total);
}

GUARD_EXPORT void *memalign(size_t alignment, size_t size) {
  void *block = alignment ? allocate(size, alignment, false) : NULL;
  return recorded(block ? block : next()->memalign(alignment, size), size);
}

GUARD_EXPORT void *aligned_alloc(size_t alignment, size_t size) {
  void *block = alignment ? allocate(size, alignment, false) : NULL;
  return recorded(block ? block : next()->aligned_alloc(alignment, size), size);
}

GUARD_EXPORT int posix_memalign(void **result, size_t alignment, size_t size) {
  void *block = alignment >= sizeof(void *) ? allocate(size, alignment, false) : NULL;
  int error = block ? 0 : next()->posix_memalign(&block, alignment, size);
  if (!error) *result = recorded(block, size);
  return error;
}

GUARD_EXPORT void free(void *block) {
  unrecord(block);
  if (in_arena(block))
    release_guarded(block);
  else if (block && !is_padded(block))
    next()->free(block);
}

GUARD_EXPORT size_t malloc_usable_size(void *block) {
  if (in_arena(block)) return slot_at(block)->size;
  return is_padded(block) ? padded_size(block) : next()->malloc_usable_size(block);
}

/* A guarded block always moves, so that a pointer to its old place faults. An unguarded one may become guarded. */
GUARD_EXPORT void *realloc(void *block, size_t size) {
  if (!block) return new_block(size);
  bool is_ours = in_arena(block) || is_padded(block);
  bool is_bad = in_arena(block) && (slot_at(block)->state != LIVE || slot_at(block)->start != block);
  if (is_bad || (is_ours && !size)) {
    free(block);
    return NULL;
  }
  void *moved = size ? allocate(size, 0, false) : NULL;
  unrecord(block);
  if (!moved && !is_ours) return recorded(next()->realloc(block, size), size);
  if (!moved && !(moved = next()->malloc(size))) return NULL;
  size_t old_size = malloc_usable_size(block);
  memcpy(moved, block, size < old_size ? size : old_size);
  free(block);
  return recorded(moved, size);
}
