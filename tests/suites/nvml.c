/* A stand-in for libnvidia-ml.so.1, written from NVML's documented interface: one card of 16 GiB.
 *
 * Each file in $CARD is named after a pid, and holds the bytes that it has taken. They count while it lives.
 * $CARD_PIDS is "host" for pids of another namespace, "unsupported" for no list, and "wddm" for no amounts.
 * The process whose pid is in $CARD/renderer is listed as a graphics process, and not as one that computes.
 * Each look adds a byte to $CARD/looks, so that a test can wait until it has been seen. */

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, MOST = 64 };

typedef struct {
  unsigned long long total, free, used;
} Memory;

typedef struct {
  unsigned pid;
  unsigned long long used;
  unsigned gpu_instance, compute_instance;
} Process;

static FILE *open_in_card(const char *name, const char *mode) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("CARD"), name);
  return fopen(path, mode);
}

static int pids_are(const char *kind) { return getenv("CARD_PIDS") && !strcmp(getenv("CARD_PIDS"), kind); }

static unsigned list(Process *found) {
  unsigned count = 0;
  DIR *folder = opendir(getenv("CARD"));
  for (struct dirent *entry; folder && count < MOST && (entry = readdir(folder));) {
    int pid = atoi(entry->d_name);
    FILE *file = pid > 0 && kill(pid, 0) == 0 ? open_in_card(entry->d_name, "r") : NULL;
    if (!file) continue;
    Process process = {(unsigned)pid, 0, 0xFFFFFFFF, 0xFFFFFFFF};
    if (fscanf(file, "%llu", &process.used) == 1) found[count++] = process;
    fclose(file);
  }
  if (folder) closedir(folder);
  return count;
}

#ifdef __cplusplus
extern "C" {
#endif

int nvmlInitWithFlags(unsigned flags) { return getenv("CARD") && !flags ? SUCCESS : DRIVER_NOT_LOADED; }

int nvmlShutdown(void) { return SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = 1;
  return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) {
  static int card;
  *device = &card;
  return index ? INVALID_ARGUMENT : SUCCESS;
}

int nvmlDeviceGetMemoryInfo(void *device, Memory *memory) {
  Process found[MOST];
  if (!device) return INVALID_ARGUMENT;
  memory->total = 16ULL << 30;
  memory->used = 256 << 20; /* what the driver reserves */
  for (unsigned count = list(found); count--;) memory->used += found[count].used;
  memory->free = memory->total - memory->used;
  FILE *looks = open_in_card("looks", "a");
  if (looks) {
    fputc('.', looks);
    fclose(looks);
  }
  return SUCCESS;
}

static int running(void *device, unsigned *count, Process *infos, int graphics) {
  Process found[MOST];
  if (!device) return INVALID_ARGUMENT;
  if (pids_are("unsupported")) return NOT_SUPPORTED;
  unsigned room = *count;
  unsigned renderer = 0, all = list(found);
  FILE *file = open_in_card("renderer", "r");
  if (file) {
    if (fscanf(file, "%u", &renderer) != 1) renderer = 0;
    fclose(file);
  }
  *count = 0;
  for (unsigned index = 0; index < all; index++)
    if ((found[index].pid == renderer) == graphics) found[(*count)++] = found[index];
  if (*count > room) return INSUFFICIENT_SIZE;
  for (unsigned index = 0; index < *count; index++) {
    infos[index] = found[index];
    if (pids_are("host")) infos[index].pid += 1 << 23;
    if (pids_are("wddm")) infos[index].used = -1ULL;
  }
  return SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, Process *infos) {
  return running(device, count, infos, 0);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(void *device, unsigned *count, Process *infos) {
  return running(device, count, infos, 1);
}

#ifdef __cplusplus
}
#endif
