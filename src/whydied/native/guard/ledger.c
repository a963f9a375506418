/* Lists the live blocks with their sites, for finding a leak. They stay the next allocator's, and take no more room. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/mman.h>

#include "internal.h"

enum { FIRST_BITS = 16, LARGE = 1 << 16, PAGES_AT_ONCE = 1024, GRANULE = 16 };

typedef struct {
  uintptr_t start;
  uint64_t size;
  Id site;
} Entry;

/* A hash table with linear probing, which is never more than three quarters full. */
static Entry *entries;
static unsigned bits;
static size_t capacity, used;
static bool is_recording;

static size_t home_of(uintptr_t start) { return start * GOLDEN >> (64 - bits); }

static Entry *entry_for(uintptr_t start) {
  size_t at = home_of(start);
  while (entries[at].start && entries[at].start != start) at = (at + 1) & (capacity - 1);
  return entries + at;
}

static bool make_room(void) {
  if (4 * used < 3 * capacity) return true;
  unsigned wider = bits ? bits + 1 : FIRST_BITS;
  Entry *old = entries;
  Entry *fresh = next()->mmap(NULL, sizeof *old << wider, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (fresh == MAP_FAILED) return false;
  size_t count = capacity;
  entries = fresh, bits = wider, capacity = (size_t)1 << wider;
  for (size_t i = 0; i < count; i++)
    if (old[i].start) *entry_for(old[i].start) = old[i];
  if (old) next()->munmap(old, count * sizeof *old);
  return true;
}

void *recorded(void *block, size_t size) {
  if (!is_recording || !block || !tables.end || !enter()) return block;
  Trace trace;
  unwind(&trace);
  lock();
  if (make_room()) {
    Site site = site_of(&trace);
    site.test = 0;
    Entry *entry = entry_for((uintptr_t)block);
    used += !entry->start;
    *entry = (Entry){(uintptr_t)block, size, intern(&site, sizeof site)};
  }
  unlock();
  leave();
  return block;
}

/* Later entries of the same run move up, so that none lies beyond a gap. */
static void remove_entry(size_t gap) {
  size_t mask = capacity - 1;
  for (size_t at = (gap + 1) & mask; entries[at].start; at = (at + 1) & mask) {
    if (((at - home_of(entries[at].start)) & mask) < ((at - gap) & mask)) continue;
    entries[gap] = entries[at];
    gap = at;
  }
  entries[gap].start = 0;
  used--;
}

void unrecord(void *block) {
  if (!used || !block || !enter()) return;
  lock();
  const Entry *entry = entry_for((uintptr_t)block);
  if (entry->start) remove_entry((size_t)(entry - entries));
  unlock();
  leave();
}

/* A page that was never touched takes no memory. */
static uint64_t resident(const GuardBlock *block) {
  if (block->size < LARGE) return (block->size + GRANULE - 1) / GRANULE * GRANULE;
  unsigned char flags[PAGES_AT_ONCE];
  uint64_t bytes = 0;
  const char *end = page_above((char *)block->start + block->size);
  for (char *at = page_below((char *)block->start); at < end; at += PAGES_AT_ONCE * page) {
    size_t left = (size_t)(end - at) / page, count = left < PAGES_AT_ONCE ? left : PAGES_AT_ONCE;
    if (mincore(at, count * page, flags)) break;
    for (size_t i = 0; i < count; i++) bytes += (flags[i] & 1) * page;
  }
  return bytes < block->size ? bytes : block->size;
}

static int by_start(const void *one, const void *other) {
  uint64_t first = ((const GuardBlock *)one)->start, second = ((const GuardBlock *)other)->start;
  return (first > second) - (first < second);
}

void whydied_guard_record(int on) { is_recording = on; }

int64_t whydied_guard_list_blocks(GuardBlock *blocks, int64_t most) {
  if (!blocks) return (int64_t)used;
  int64_t count = 0;
  lock();
  for (size_t i = 0; i < capacity && count < most; i++)
    if (entries[i].start) blocks[count++] = (GuardBlock){entries[i].start, entries[i].size, 0, entries[i].site};
  unlock();
  for (int64_t i = 0; i < count; i++) blocks[i].resident = resident(blocks + i);
  qsort(blocks, (size_t)count, sizeof *blocks, by_start);
  return count;
}

const void *whydied_guard_interned(uint32_t id) { return tables.depot + id; }
