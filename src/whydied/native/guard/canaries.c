/* A block keeps its alignment, so up to 15 bytes lie between it and its guard page. Known bytes there show a write. */
#include <stdlib.h>
#include <string.h>

#include "internal.h"

enum { WIDTH = 32, MARGIN = 256, LOOKAHEAD = 8, BLOCKS_PER_SWEEP = 16000 };

static uint64_t partial_sweeps; /* Since the last whole one. */
static uint64_t swept_count;    /* How many blocks were live at the last of either kind. */

/* Code that aligns a block by hand, as pocketfft does, counts on malloc's alignment for room to keep a pointer in.
 * In a block that has given that up, the pointer may fall just before the start. */
static char *lowest_usable(const Slot *slot) { return slot->start - (uintptr_t)slot->start % sizeof(void *); }

static char *first_canary(const Slot *slot) {
  char *end = lowest_usable(slot), *edge = page_below(end);
  return end - edge > WIDTH ? end - WIDTH : edge;
}

size_t margin_after(size_t size) {
  return settings.flags & GUARD_TOLERATE_READS && size != settings.exact ? MARGIN : 0;
}

/* The last word of a margin stays zero, which ends a string that is read past its block. */
static char *canaries_end(const Slot *slot) {
  char *end = slot->start + slot->size, *edge = page_above(end);
  if (margin_after(slot->size)) return end + MARGIN - sizeof(uint64_t);
  return edge - end > WIDTH ? end + WIDTH : edge;
}

void paint_canaries(const Slot *slot) {
  char *first = first_canary(slot), *end = slot->start + slot->size;
  memset(first, CANARY, (size_t)(lowest_usable(slot) - first));
  memset(end, CANARY, (size_t)(canaries_end(slot) - end));
}

/* The lock is given up because a handler of the abort may allocate. */
void complain(Complaint complaint, char *address, Slot *slot) {
  if (!tables.complaint) {
    tables.complaint = complaint;
    tables.address = address;
    tables.slot = slot;
  }
  unlock();
  abort();
}

static bool is_whole(const char *from, const char *to) {
  return from == to || ((uint8_t)*from == CANARY && memcmp(from, from + 1, (size_t)(to - from - 1)) == 0);
}

/* Names the damaged byte that is nearest to the block. */
void check_canaries(Slot *slot) {
  char *after = slot->start + slot->size, *before = lowest_usable(slot) - 1;
  bool is_recent = !partial_sweeps || (tables.test && slot->allocated.test == tables.test);
  Complaint complaint = is_recent ? DAMAGED_CANARY : OLD_DAMAGE;
  if (!is_whole(after, canaries_end(slot))) {
    while ((uint8_t)*after == CANARY) after++;
    complain(complaint, after, slot);
  }
  if (!is_whole(first_canary(slot), lowest_usable(slot))) {
    while ((uint8_t)*before == CANARY) before--;
    complain(complaint, before, slot);
  }
}

/* Parameters that were made at collection can fill the whole budget, and a sweep then takes far longer than a test. */
void whydied_guard_sweep(int always_all) {
  lock();
  bool is_all = always_all || (partial_sweeps + 1) * BLOCKS_PER_SWEEP >= tables.live_count;
  for (uint64_t i = is_all ? 0 : swept_count; i < tables.live_count; i++) {
    if (i + LOOKAHEAD < tables.live_count) { /* Each block is on a page of its own, so each is a cache miss. */
      const Slot *soon = tables.live[i + LOOKAHEAD];
      __builtin_prefetch(soon->start - 1);
      __builtin_prefetch(soon->start + soon->size);
    }
    check_canaries(tables.live[i]);
  }
  partial_sweeps = is_all ? 0 : partial_sweeps + 1;
  swept_count = tables.live_count;
  unlock();
}
