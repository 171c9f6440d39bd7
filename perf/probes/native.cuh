// What the native programs share. Each prints lines of "case median", under the case names of `ccbench probe`.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

inline void require(bool holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "%s\n", what);
  exit(1);
}

inline void check(cudaError_t status) { require(status == cudaSuccess, cudaGetErrorString(status)); }

template <class Trial>
double median_of(int trials, Trial trial) {
  std::vector<double> figures(trials);
  std::generate(figures.begin(), figures.end(), trial);
  std::sort(figures.begin(), figures.end());
  return figures[trials / 2];
}
