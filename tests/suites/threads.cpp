// Ways for threads to get in one another's way. ctypes.PyDLL keeps the GIL during a call, and ctypes.CDLL does not.
#include <atomic>
#include <mutex>
#include <omp.h>
#include <thread>
#include <unistd.h>

static std::atomic<bool> is_done;
static std::mutex first, second;

static void start_worker(void (*callback)()) {
  std::thread([=] {
    callback();
    is_done = true;
  }).detach();
}

extern "C" {

void join_worker(void (*callback)()) { std::thread(callback).join(); }

void spin_for_worker(void (*callback)()) {
  start_worker(callback);
  while (!is_done) {
  }
}

void poll_for_worker(void (*callback)()) {
  start_worker(callback);
  while (!is_done) usleep(20000);
}

double compute_beside_worker(void (*callback)()) {
  start_worker(callback);
  double sum = 0;
  while (sum >= 0) sum += 1;
  return sum;
}

void lock_both(bool is_reversed, void (*between)()) {
  std::lock_guard<std::mutex> outer(is_reversed ? second : first);
  between();
  std::lock_guard<std::mutex> inner(is_reversed ? first : second);
}

// The pool's one thread starts with the first job, and does all later ones. A slow one outlasts the process.
void submit(bool is_slow) {
  static std::atomic<bool> has_slow_job, is_exiting;
  static std::once_flag once;
  std::call_once(once, [] {
    std::thread([] {
      while (!is_exiting) usleep(1000);
      if (has_slow_job) *(volatile int *)8 = 0;
      is_done = true;
    }).detach();
    atexit([] {
      is_exiting = true;
      while (!is_done) usleep(1000);
    });
  });
  has_slow_job = has_slow_job || is_slow;
}

// Each thread takes the one slot, and a second that comes before it is put back finds none.
void share_slot() {
  static int value, *volatile slot = &value;
#pragma omp parallel for
  for (int i = 0; i < 2; i++) {
    int *taken = __atomic_exchange_n(&slot, nullptr, __ATOMIC_SEQ_CST);
    do ++*taken;
    while (omp_get_num_threads() > 1);  // so that the two always meet
    slot = taken;
  }
}

// With more threads than one it takes another path, and dies there when the pool has finished.
void merge_shares() {
  std::atomic<int> shares{0};
#pragma omp parallel
  shares++;
  usleep(50000);
  if (shares > 1) *(volatile int *)8 = 0;
}
}
