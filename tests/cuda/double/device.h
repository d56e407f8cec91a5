// What CUDA gives a kernel for free, so that CuPy's routines and ours compile for the host.
#include <math.h>
#include <stdlib.h>

#define __device__
#define __host__
#define __forceinline__ inline

template <typename T> T min(T a, T b) { return b < a ? b : a; }
template <typename T> T max(T a, T b) { return a < b ? b : a; }
inline float min(float a, float b) { return fminf(a, b); }
inline float max(float a, float b) { return fmaxf(a, b); }
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }

#include <cupy/complex.cuh>

// CuPy's formulas, from a header that only CUDA can compile. A GPU does not trap on the one overflow.
template <typename T> T _floor_divide(T x, T y) {
  if (y == 0) return 0;
  if (T(-1) < 0 && y == T(-1)) return -x;
  return x / y - (x % y != 0 && (x < 0) != (y < 0));
}
inline float _floor_divide(float x, float y) { return floorf(x / y); }
inline double _floor_divide(double x, double y) { return floor(x / y); }

// CuPy compiles with -ftz=true.
template <typename T> T flushed(T x) { return x; }
inline float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }
inline complex<float> flushed(complex<float> z) { return complex<float>(flushed(z.real()), flushed(z.imag())); }
