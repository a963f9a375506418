/* Gives each block a slot of its own, and keeps a freed slot closed for as long as it can.
 *
 * A class holds blocks of up to 1, 2, 4... pages. Every slot ends in a guard page, which is also the one before
 * the next slot. A live block costs at least a page of memory, and a freed one costs none.
 */
#define _GNU_SOURCE
#include <string.h>
#include <sys/mman.h>

#include "internal.h"

enum {
  ALIGNMENT = 16,        /* With less, _ctypes crashes. */
  MOST_FILLED = 1 << 20, /* A program may ask for far more than it will ever touch. */
  REGION_CLASSES = 5,    /* Guard regions cost page tables, so larger blocks always use mprotect. */
  DEFAULT_BUDGET = 250000,
  MOST_SLOTS = 1 << 22,
  MOST_MAPPED = 25000, /* A process may have 65,530 mappings, and mprotect takes two for a block. */
  SMALL_QUARANTINE = 1 << 19,
  BATCH = 32,
  SLOTS_PREPARED = 256,
};
#define QUARANTINE_BYTES (1ULL << 30)

/* What only we need to know of a class. Freed slots queue from `oldest` to `newest`. */
typedef struct {
  uint64_t capacity, prepared, quarantine, waiting;
  uint32_t oldest, newest;
  bool by_regions;
} Supply;

static Supply supplies[SIZE_CLASSES];
static Slot *batch[BATCH]; /* Slots of one page that are already open. */
static size_t batch_size, most_live, mapped;

bool start_arena(void) {
  bool by_regions = !(settings.flags & GUARD_MPROTECT) && has_guard_regions();
  most_live = !settings.budget ? DEFAULT_BUDGET : settings.budget < MOST_SLOTS ? settings.budget : MOST_SLOTS;
  char *start = reserve(SIZE_CLASSES * CLASS_BYTES, PROT_NONE);
  tables.live = reserve(most_live * sizeof(Slot *), PROT_READ | PROT_WRITE);
  if (!start || !tables.live) return false;
  for (size_t i = 0; i < SIZE_CLASSES; i++) {
    uint64_t stride = (page << i) + page, capacity = (CLASS_BYTES - page) / stride;
    uint64_t quarantine = i ? QUARANTINE_BYTES / stride : SMALL_QUARANTINE;
    Slot *slots = reserve((capacity + 1) * sizeof *slots, PROT_READ | PROT_WRITE);
    if (!slots) return false;
    tables.classes[i] = (SizeClass){start + i * CLASS_BYTES + page, slots, stride, 0};
    supplies[i] =
        (Supply){.capacity = capacity, .quarantine = quarantine, .by_regions = by_regions && i < REGION_CLASSES};
  }
  tables.start = start;
  __atomic_store_n(&tables.end, start + SIZE_CLASSES * CLASS_BYTES, __ATOMIC_RELEASE);
  return true;
}

static char *base_of(const SizeClass *class, const Slot *slot) {
  return class->base + (uint64_t)(slot - class->slots) * class->stride;
}

static bool prepare_more(const SizeClass *class, Supply *supply) {
  uint64_t left = supply->capacity - supply->prepared, more = left < SLOTS_PREPARED ? left : SLOTS_PREPARED;
  if (!prepare_regions(class->base + supply->prepared * class->stride, more * class->stride)) return false;
  supply->prepared += more;
  return true;
}

/* A closed slot: one that was never used, until the quarantine is full. */
static Slot *take_slot(size_t index) {
  SizeClass *class = &tables.classes[index];
  Supply *supply = &supplies[index];
  if (supply->waiting <= supply->quarantine && class->used < supply->capacity) {
    if (supply->by_regions && class->used == supply->prepared && !prepare_more(class, supply)) return NULL;
    return class->slots + class->used++;
  }
  if (!supply->waiting) return NULL;
  Slot *slot = class->slots + supply->oldest;
  supply->oldest = slot->link;
  supply->waiting--;
  slot->state = UNUSED;
  return slot;
}

static Slot *take_open_page(void) {
  if (!batch_size) {
    char *pages[BATCH];
    size_t count = 0;
    for (; count < BATCH && (batch[count] = take_slot(0)); count++)
      pages[count] = base_of(tables.classes, batch[count]);
    if (!count || !open_and_fill(pages, count)) return NULL;
    batch_size = count;
  }
  return batch[--batch_size];
}

/* Returns the slot with its `start` set and its pages open. The size includes any margin after the block. */
static Slot *place(size_t index, size_t size, size_t alignment) {
  const SizeClass *class = &tables.classes[index];
  bool by_regions = supplies[index].by_regions, is_open = by_regions && index == 0;
  if (tables.live_count == most_live || (!by_regions && mapped == MOST_MAPPED)) return NULL;
  Slot *slot = is_open ? take_open_page() : take_slot(index);
  if (!slot) return NULL;
  char *base = base_of(class, slot);
  bool guard_comes_first = settings.flags & GUARD_UNDERFLOW;
  char *start = guard_comes_first ? base : (char *)((uintptr_t)(base + class->stride - page - size) & -alignment);
  char *first = page_below(start);
  if (!is_open && !open_pages(first, (size_t)(page_above(start + size) - first), by_regions)) return NULL;
  mapped += !by_regions;
  slot->start = start;
  return slot;
}

static size_t alignment_for(size_t size, size_t asked, const Trace *trace) {
  if (asked) return asked > ALIGNMENT ? asked : ALIGNMENT;
  return size == settings.exact || (settings.flags & GUARD_NO_SLACK && !trace->needs_alignment) ? 1 : ALIGNMENT;
}

void *allocate_guarded(size_t size, size_t alignment, bool zeroed, const Trace *trace) {
  size_t index = 0, extent = size + margin_after(size);
  while (index < SIZE_CLASSES && page << index < extent) index++;
  if (index == SIZE_CLASSES) return NULL;
  lock();
  Slot *slot = place(index, extent, alignment_for(size, alignment, trace));
  char *start = slot ? slot->start : NULL;
  if (slot) {
    Site here = site_of(trace);
    *slot = (Slot){start, NULL, (uint32_t)size, LIVE, (uint32_t)tables.live_count, here, {0, 0, 0}};
    tables.live[tables.live_count++] = slot;
    paint_canaries(slot);
  }
  unlock();
  /* Fresh pages are zeros, which would hide the use of what was never written. */
  bool is_filled = start && !zeroed && !(settings.flags & GUARD_TOLERATE_READS);
  if (is_filled) memset(start, UNWRITTEN, size < MOST_FILLED ? size : MOST_FILLED);
  return start;
}

static void quarantine(Slot *slot) {
  size_t index = (size_t)(slot->start - tables.start) / CLASS_BYTES;
  Supply *supply = &supplies[index];
  Slot *slots = tables.classes[index].slots, *last = tables.live[--tables.live_count];
  tables.live[slot->link] = last;
  last->link = slot->link;
  char *first = page_below(slot->start);
  char *end = page_above(slot->start + slot->size + margin_after(slot->size));
  close_pages(first, (size_t)(end - first), supply->by_regions);
  mapped -= !supply->by_regions;
  uint32_t number = (uint32_t)(slot - slots);
  *(supply->waiting++ ? &slots[supply->newest].link : &supply->oldest) = number;
  supply->newest = number;
}

void release_guarded(void *block) {
  Trace trace = {.count = 0};
  bool entered = enter();
  if (entered) unwind(&trace);
  lock();
  Slot *slot = slot_at(block);
  if (slot->state != LIVE || slot->start != block) complain(BAD_FREE, block, slot);
  check_canaries(slot);
  slot->type = type_of_dead_object(slot->start, slot->size);
  slot->state = FREED;
  slot->freed = site_of(&trace);
  quarantine(slot);
  unlock();
  if (entered) leave();
}
