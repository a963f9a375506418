/* Reads the calling thread's own Python frames, by offsets: no GIL, no reference taken, nothing allocated.
 *
 * It needs no Python headers, so one library serves every version. The probe supplies the offsets, and checks them.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "internal.h"

/* These have been the same since Python 3.3. */
enum { STR_COMPACT = 0x20, STR_ASCII = 0x40, POINTER_TAGS = 3 };
#define IS_METATYPE (1ULL << 31)
enum { LONGEST_TEXT = 1024, DEEPEST = 48, PLACE_BITS = 15, TYPE_BITS = 10, OWNER_BITS = 13, OWNER_MASK = 15 };

typedef struct {
  const char *next;
  const char *code, *file, *bytecode;
  int instruction;
} Cursor;

static GuardLayout layout;
static bool is_reading;
static const void *code_type, *str_type;
static void *(*thread_state)(void);
static int (*is_finalizing)(void);
static int (*line_at)(const void *code, int instruction);
static pthread_t main_thread;

static const char *pointer_at(const char *object, int64_t offset) {
  return object && readable(object + offset) ? *(const char *const *)(object + offset) : NULL;
}

void whydied_guard_read_python(const GuardLayout *given) {
  is_reading = false;
  if (!given) return;
  layout = *given;
  main_thread = pthread_self();
  code_type = dlsym(RTLD_DEFAULT, "PyCode_Type");
  str_type = dlsym(RTLD_DEFAULT, "PyUnicode_Type");
  *(void **)&thread_state = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
  *(void **)&line_at = dlsym(RTLD_DEFAULT, "PyCode_Addr2Line");
  *(void **)&is_finalizing = dlsym(RTLD_DEFAULT, "Py_IsFinalizing");
  if (!is_finalizing) *(void **)&is_finalizing = dlsym(RTLD_DEFAULT, "_Py_IsFinalizing");
  is_reading = code_type && str_type && thread_state && line_at && is_finalizing;
}

/* A shutdown frees the frames of daemon threads under them. */
static Cursor innermost(void) {
  if (!is_reading || (is_finalizing() && !pthread_equal(pthread_self(), main_thread))) return (Cursor){0};
  const char *top = pointer_at(thread_state(), layout.top);
  return (Cursor){.next = layout.top_holder < 0 ? top : pointer_at(top, layout.top_holder)};
}

static const char *bytecode_of(const char *frame, const char *code) {
  if (layout.index_scale) return pointer_at(code, layout.bytecode) + layout.bytes_data;
  if (!layout.copies) return code + layout.bytecode;
  int32_t index = (int32_t)(uintptr_t)pointer_at(frame, layout.copy_index);
  return pointer_at(pointer_at(code, layout.copies), (1 + (int64_t)index) * 8); /* The array begins with its size. */
}

/* Without the GIL, PyCode_Addr2Line may lock the code object, which only a thread that runs Python may do. */
static int line_of(const Cursor *cursor) {
  if (!layout.lacks_gil) return line_at(cursor->code, cursor->instruction);
  const char *table = pointer_at(cursor->code, layout.lines);
  size_t size = (uintptr_t)pointer_at(table, layout.text_length); /* A bytes object has its length there too. */
  int line = *(const int32_t *)(cursor->code + layout.first_line), end = 0;
  for (size_t at = 0; at < size && end <= cursor->instruction;
       at++) { /* As in CPython's InternalDocs/code_objects.md. */
    const uint8_t *entry = (const uint8_t *)table + layout.bytes_data + at;
    if (!(*entry & 0x80)) continue;
    int form = *entry >> 3 & 15, step = 0;
    end += 2 * ((*entry & 7) + 1);
    if (form >= 10 && form <= 12) line += form - 10;
    if (form != 13 && form != 14) continue;
    for (int i = 0; i < 5 && (!i || entry[i] & 64); i++) step |= (entry[i + 1] & 63) << 6 * i;
    line += step & 1 ? -(step >> 1) : step >> 1;
  }
  return line;
}

/* Moves to the next frame that runs living code. The interpreter's own entry frames have none. */
static bool step(Cursor *cursor) {
  for (int skipped = 0; cursor->next && skipped < 4; skipped++) {
    const char *frame = cursor->next;
    const char *code = (const char *)((uintptr_t)pointer_at(frame, layout.code) & ~(uintptr_t)POINTER_TAGS);
    cursor->next = pointer_at(frame, layout.caller);
    if (pointer_at(code, layout.type) != code_type) continue;
    if (!layout.lacks_gil && !pointer_at(code, 0)) continue; /* Only with the GIL is the first word a count. */
    const char *at = pointer_at(frame, layout.instruction);
    cursor->code = code;
    cursor->file = pointer_at(code, layout.file);
    cursor->bytecode = bytecode_of(frame, code);
    cursor->instruction =
        (int)(layout.index_scale ? (int32_t)(uintptr_t)at * layout.index_scale : at - cursor->bytecode);
    return true;
  }
  return false;
}

static size_t encode(uint32_t point, char *out) {
  if (point < 0x80 || (point >= 0xdc80 && point <= 0xdcff)) { /* The latter is a byte of a path that is not UTF-8. */
    *out = (char)point;
    return 1;
  }
  size_t size = point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
  for (size_t i = size - 1; i; i--, point >>= 6) out[i] = (char)(0x80 | (point & 0x3f));
  *out = (char)(0xff00 >> size | point);
  return size;
}

static size_t utf8_of(const char *text, char out[LONGEST_TEXT]) {
  uintptr_t state = (uintptr_t)pointer_at(text, layout.text_state) >> layout.text_shift,
            length = (uintptr_t)pointer_at(text, layout.text_length);
  if (pointer_at(text, layout.type) != str_type || !(state & STR_COMPACT) || length > LONGEST_TEXT) return 0;
  const char *data = text + (state & STR_ASCII ? layout.ascii_text : layout.other_text);
  size_t width = state >> 2 & 7, size = 0;
  if (width > sizeof(uint32_t)) return 0;
  for (size_t i = 0; i < length && size + 4 <= LONGEST_TEXT; i++) {
    uint32_t point = 0;
    memcpy(&point, data + i * width, width);
    size += encode(point, out + size);
  }
  return size;
}

static Id intern_text(const char *text) {
  char utf8[LONGEST_TEXT];
  return intern(utf8, utf8_of(text, utf8));
}

/* Addresses are reused, but hardly those of a code object, its file's name and its own name all at once. */
static uint64_t identity(const Cursor *cursor) {
  uint64_t key = ((uintptr_t)cursor->code * GOLDEN ^ (uintptr_t)cursor->file) * GOLDEN;
  key = (key ^ (uintptr_t)pointer_at(cursor->code, layout.name)) * GOLDEN;
  return (key ^ (uintptr_t)pointer_at(cursor->file, layout.text_length)) * GOLDEN;
}

static bool drops(const Cursor *cursor) {
  const char *opcode = cursor->bytecode + cursor->instruction, *word = opcode - (uintptr_t)opcode % sizeof(void *);
  return cursor->instruction >= 0 && readable(word) && layout.drops[(uint8_t)*opcode];
}

static Id place_of(const Cursor *cursor) {
  static struct {
    uint64_t key;
    Id place;
  } known[1 << PLACE_BITS];
  uint64_t key = (identity(cursor) + (uint32_t)cursor->instruction) * GOLDEN;
  size_t index = key >> (64 - PLACE_BITS);
  if (known[index].key != key) {
    Place place = {intern_text(cursor->file), intern_text(pointer_at(cursor->code, layout.name)), line_of(cursor),
                   drops(cursor)};
    known[index].key = key;
    known[index].place = intern(&place, sizeof place);
  }
  return known[index].place;
}

Site site_of(const Trace *trace) {
  Id places[PYTHON_DEPTH];
  size_t count = 0;
  for (Cursor cursor = innermost(); count < PYTHON_DEPTH && step(&cursor);) places[count++] = place_of(&cursor);
  Id native = intern(trace->addresses, trace->count * sizeof *trace->addresses);
  return (Site){native, intern(places, count * sizeof *places), (Id)tables.test};
}

int whydied_guard_sees_frame(int depth, const char *file, const char *function, int line) {
  Cursor cursor = innermost();
  for (int i = 0; i <= depth; i++)
    if (!step(&cursor)) return 0;
  lock();
  bool is_right = cursor.code && intern_text(cursor.file) == intern(file, strlen(file)) &&
                  intern_text(pointer_at(cursor.code, layout.name)) == intern(function, strlen(function));
  unlock();
  return is_right && line_of(&cursor) == line;
}

/* The frame's owner, with GUARD_CHOSEN if it is. Key and answer share a word, so that threads need no lock. */
static int marks_of(const Cursor *cursor) {
  static uint64_t known[1 << OWNER_BITS];
  uint64_t key = identity(cursor) & ~(uint64_t)OWNER_MASK, *slot = &known[key >> (64 - OWNER_BITS)];
  uint64_t entry = __atomic_load_n(slot, __ATOMIC_RELAXED);
  if ((entry & ~(uint64_t)OWNER_MASK) != key) {
    char path[LONGEST_TEXT];
    size_t size = utf8_of(cursor->file, path);
    entry = key | owner_of_path(path, size) | (is_chosen_path(path, size) ? GUARD_CHOSEN : 0);
    __atomic_store_n(slot, entry, __ATOMIC_RELAXED);
  }
  return entry & OWNER_MASK;
}

/* With no frame that says otherwise, as in a native thread, a block is guarded. */
bool caller_is_checked(void) {
  bool in_library = false;
  Cursor cursor = innermost();
  for (int depth = 0; depth < DEEPEST && step(&cursor); depth++) {
    int owner = marks_of(&cursor) & ~GUARD_CHOSEN;
    if (owner == GUARD_PROJECT) return true;
    if (owner == GUARD_IMPORT) return false;
    if (owner == GUARD_RUNNER) return in_library;
    in_library |= owner == GUARD_LIBRARY;
  }
  return true;
}

bool caller_is_chosen(void) {
  Cursor cursor = innermost();
  for (int depth = 0; depth < DEEPEST && step(&cursor); depth++) {
    int marks = marks_of(&cursor);
    if ((marks & ~GUARD_CHOSEN) == GUARD_RUNNER) return false;
    if (marks & GUARD_CHOSEN) return true;
  }
  return false;
}

/* The pointer comes from a freed block, so it may lead anywhere. A type that is already known is not read again. */
static bool is_type(const char *object) {
  static const char *known[1 << TYPE_BITS];
  const char **entry = &known[(uintptr_t)object * GOLDEN >> (64 - TYPE_BITS)];
  if (*entry == object) return true;
  if (!readable_now(object + layout.type)) return false;
  const char *flags = *(const char *const *)(object + layout.type) + layout.type_flags;
  if (!readable_now(flags) || !(*(const uint64_t *)flags & IS_METATYPE)) return false;
  *entry = object;
  return true;
}

/* A dead object has a count of 0, and then its type. Before those may come the collector's links, and a dict. */
const void *type_of_dead_object(const char *start, size_t size) {
  for (size_t at = 0; is_reading && !layout.lacks_gil && at <= 32 && at + 16 <= size; at += 16) {
    const char *words[2];
    memcpy(words, start + at, sizeof words);
    if (!words[0] && words[1] && is_type(words[1])) return words[1];
  }
  return NULL;
}
