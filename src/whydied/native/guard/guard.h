/* The memory checker: a preloaded allocator that puts each block against a page that cannot be touched.
 *
 * This is all that the probe calls. Any thread may call any function, with or without the GIL. The library
 * prints nothing. A bad access faults where it happens, and a bad free or a damaged canary is noted before an
 * abort. The supervisor then reads the tables of tables.h from outside.
 */
#ifndef WHYDIED_GUARD_H
#define WHYDIED_GUARD_H

#include <stdint.h>

#define GUARD_EXPORT __attribute__((visibility("default")))

/* The addresses that a started checker takes, whatever its settings. The probe's protocol.py has the same number. */
#define GUARD_RESERVED (142ULL << 30)

enum {
  GUARD_UNDERFLOW = 1,       /* Put the guard page before each block, not after it. */
  GUARD_MPROTECT = 2,        /* Use the older method even where the kernel has guard regions. */
  GUARD_NO_SLACK = 4,        /* Treat every size as `exact`, unless the caller is known to need its alignment. */
  GUARD_ONLY_CHOSEN = 8,     /* Guard only what is allocated under a frame of a GUARD_CHOSEN file. */
  GUARD_TOLERATE_READS = 16, /* Leave a readable margin after each block, and start it as zeros. */
  GUARD_SPARE_ALL = 32,      /* Treat every size as `spared`. */
};

enum { GUARD_MOST_SPARED = 16 };

/* In each field, 0 means none or the default. Sizes are in bytes. */
typedef struct {
  uint64_t flags;
  uint64_t budget;                    /* The most live blocks. */
  uint64_t exact;                     /* Blocks of this size get no slack, and so no alignment. */
  uint64_t smallest, largest;         /* Blocks outside these sizes are left to glibc. */
  uint64_t spared[GUARD_MOST_SPARED]; /* Blocks of these sizes are padded and never freed, and have no guard. */
} GuardSettings;

/* For whydied_guard_count. Each counts from the start of the process, or from its fork. */
enum {
  GUARD_GUARDED = 0,     /* Blocks that got a guard page, or padding. */
  GUARD_OVER_BUDGET = 1, /* Blocks that got none, because too many were live or the program had set a limit. */
  GUARD_TOO_LARGE = 2,   /* ... because of their size or alignment. */
  GUARD_COUNTS
};

/* Whose code a file holds. The innermost frames of a thread decide whether its blocks are guarded. */
typedef enum {
  GUARD_PROJECT = 1, /* Guarded. A file that matches no rule is the project's. */
  GUARD_LIBRARY = 2, /* Guarded, unless it is being imported. */
  GUARD_STDLIB = 3,  /* As its caller. */
  GUARD_RUNNER = 4,  /* Not guarded, though a library that it calls is: tests may be installed. */
  GUARD_IMPORT = 5,  /* Not guarded, nor is a library that it runs. */
  GUARD_CHOSEN = 8,  /* A mark on top of any of those. It holds for native files too. */
} GuardOwner;

/* Where an interpreter keeps what, as offsets in bytes. A negative one is a field that it does not have. */
typedef struct {
  int64_t top;         /* In the thread state: the running frame, or what holds it. */
  int64_t top_holder;  /* In that holder: the frame. */
  int64_t caller;      /* In a frame. */
  int64_t code;        /* In a frame. */
  int64_t instruction; /* In a frame: an index, or else a pointer into the code object. */
  int64_t index_scale; /* Bytes for each step of such an index. 0 for a pointer. */
  int64_t bytecode;    /* In a code object: the bytecode, or with an index the bytes object that has it. */
  int64_t file;        /* In a code object. */
  int64_t name;        /* In a code object. */
  int64_t type;        /* In any object. */
  int64_t type_flags;  /* In a type. */
  int64_t bytes_data;  /* In a bytes object. */
  int64_t text_length; /* In a str. */
  int64_t text_state;  /* In a str. */
  int64_t ascii_text;  /* In a str. */
  int64_t other_text;  /* In a str that is not ASCII. */
  int64_t text_shift;  /* The bits by which a str's state lies higher than usual. */
  int64_t lacks_gil;   /* Not 0 in a free-threaded Python. The next four are for that. */
  int64_t first_line;  /* In a code object. */
  int64_t lines;       /* In a code object: its table of lines. */
  int64_t copy_index;  /* In a frame: which copy of the bytecode it runs. */
  int64_t copies;      /* In a code object: the array of those copies. 0 where there are none. */
  uint8_t drops[256];  /* Set for each opcode that lets go of a reference and calls nothing. */
} GuardLayout;

/* Returns 0 or an errno: EALREADY the second time, ENOTSUP if malloc is not glibc's, and ENOMEM without addresses. */
GUARD_EXPORT int whydied_guard_start(const GuardSettings *settings);

/* Reads Python frames from now on, or stops, given NULL. A wrong layout gives wrong frames, and no fault. */
GUARD_EXPORT void whydied_guard_read_python(const GuardLayout *layout);

/* The self-check: returns 1 if the calling thread's Python frame at `depth`, from 0, reads as given. Text is UTF-8. */
GUARD_EXPORT int whydied_guard_sees_frame(int depth, const char *file, const char *function, int line);

/* Files whose path holds `text` are this owner's. The first rule that matches wins. Call it before arming. */
GUARD_EXPORT void whydied_guard_add_owner(const char *text, GuardOwner owner);

/* Names the test that owns what happens from now on, in all threads. UTF-8, copied. NULL is outside any test. */
GUARD_EXPORT void whydied_guard_set_test(const char *test);

/* Whether new blocks may be guarded, in all threads. A guarded block stays so until its free, which is checked. */
GUARD_EXPORT void whydied_guard_arm(int armed);

/* Checks canaries, and aborts at a damaged one. Unless `always_all`, a large heap is checked whole only now and then,
 * and in between only its newest blocks are. */
GUARD_EXPORT void whydied_guard_sweep(int always_all);

GUARD_EXPORT int64_t whydied_guard_count(int which);

/* A block that the ledger has. `site` is the id of a Site of tables.h. */
typedef struct {
  uint64_t start, size, resident, site;
} GuardBlock;

/* Whether new blocks are entered in the ledger, guarded or not. A block leaves it at its free. */
GUARD_EXPORT void whydied_guard_record(int on);

/* Copies up to `most` of the ledger's blocks, by address, and returns how many. Given NULL, it only counts them. */
GUARD_EXPORT int64_t whydied_guard_list_blocks(GuardBlock *blocks, int64_t most);

/* Where the depot has an id of tables.h. */
GUARD_EXPORT const void *whydied_guard_interned(uint32_t id);

#endif
