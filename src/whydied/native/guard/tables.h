/* All that the supervisor reads from a stopped process. stacks/guard.py spells the same layouts. */
#ifndef WHYDIED_TABLES_H
#define WHYDIED_TABLES_H

#include <stdint.h>

#include "guard.h"

enum { SIZE_CLASSES = 17 };
#define CLASS_BYTES (8ULL << 30)

/* Eight of either byte are a pointer that faults. The canary is tiny as a float, so that any addition changes it. */
enum { UNWRITTEN = 0xcd, CANARY = 0x8b };

/* An index of a word in the depot, which holds a length in its low half. The bytes follow. 0 is empty. */
typedef uint32_t Id;

/* A Python frame. */
typedef struct {
  Id file, function;
  int32_t line;
  uint32_t drops; /* Its instruction is one of the layout's `drops`. */
} Place;

/* Where something was done: return addresses, the ids of places, and a test's name. */
typedef struct {
  Id native, python, test;
} Site;

typedef enum { UNUSED, LIVE, FREED, SPARED } State;

/* The pages of one block, and a guard page after them. */
typedef struct {
  char *start;
  const void *type; /* Of the Python object that was freed here, if it was one. */
  uint32_t size, state;
  uint32_t link; /* While live, its place in `live`. Once freed, the next slot in quarantine. */
  Site allocated, freed;
} Slot;

/* The slots whose blocks have at most `stride` bytes, less a page. */
typedef struct {
  char *base;
  Slot *slots;
  uint64_t stride, used;
} SizeClass;

/* A mapping of a file, a shared one, or generated code. Once freed, its addresses stay reserved for a while. */
typedef struct {
  char *start;
  uint64_t size;
  uint32_t state;
  Id file;
  Site allocated, freed;
  uint64_t is_code;
} Region;

/* A canary that was not checked after the last test may have been damaged before this one. */
typedef enum { NO_COMPLAINT, BAD_FREE, DAMAGED_CANARY, OLD_DAMAGE } Complaint;

typedef struct {
  char *start, *end; /* Of the arena. */
  uint64_t *depot;
  uint64_t test;
  uint64_t complaint; /* Why we aborted, */
  char *address;      /* about which byte, */
  Slot *slot;         /* of which block. */
  Slot **live;
  uint64_t live_count;
  Region *regions;
  uint64_t region_count;
  int64_t counts[GUARD_COUNTS];
  SizeClass classes[SIZE_CLASSES];
} Tables;

GUARD_EXPORT extern Tables whydied_guard_tables;

#endif
