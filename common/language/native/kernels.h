// The kernels that other kernels call. Each is described where it is defined.
#pragma once

#include "vectors.h"

extern void pack_rows(const float *from, long stride, long lines, long depth, char *to);
extern void multiply(const char *left, const char *right, long rows, long columns, long depth,
                     const float *start, long start_stride, float *out);
extern void rms_norm(const float *x, const float *weight, long rows, long width, double epsilon, long half,
                     void *out);
extern void rotate(const float *x, long stride, const float *cos, const float *sin, long rows, long heads,
                   long pairs, double direction, float *out);
extern void keep(const void *x, const void *bias, long rows, long width, long half, char *const *records,
                 long offset);
extern void gate(const void *both, long rows, long width, long half, void *out);
extern void attend_rows(float *cache, long plane, const int64_t *places, const int64_t *lengths, long rows,
                        long room, long kv_heads, long group, long width, const float *queries,
                        long query_stride, const float *keys, long key_stride, const float *values,
                        long value_stride, float *scratch, float *out);
