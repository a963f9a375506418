// A small native library with a bug: the last window of a signal may be empty.
#include <cstdio>
#include <cstdlib>

namespace resample {

double window_mean(const double *samples, int count) {
  if (count <= 0) {
    std::fprintf(stderr, "Check failed: count > 0 (%d vs. 0)\n", count);
    std::abort();
  }
  double total = 0;
  for (int i = 0; i < count; i++) total += samples[i];
  return total / count;
}

}  // namespace resample

extern "C" int downsample(const double *samples, int count, int factor, double *means) {
  int windows = count / factor + 1;
  for (int i = 0; i < windows; i++) {
    int left = count - i * factor;
    means[i] = resample::window_mean(samples + i * factor, left < factor ? left : factor);
  }
  return windows;
}
