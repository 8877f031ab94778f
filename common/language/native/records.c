// A token's activations, stored for the backward pass in 16 bits each.
//
// A row is a scale in a header of 16 bytes, then fp16 numbers, padded to eight. The scale keeps them in
// range. A bias is taken off first, since Qwen2's are so large that they would use up the digits.
#include "kernels.h"

INLINE vec bias_at(const void *bias, long i, long width, int half) {
    return bias ? load_some(bias, i, width - i, half, 0) : splat(0);
}

// Each row of x [rows, width] goes to its record + `offset`, unless its record is NULL.
void keep(const void *x, const void *bias, long rows, long width, long half, char *const *records,
          long offset) {
#pragma omp parallel for if (rows * width > PARALLEL_ELEMENTS)
    for (long row = 0; row < rows; row++) {
        if (!records[row]) continue;
        char *to = records[row] + offset;
        vec top = splat(1e-20f), spoiled = {0};
        for (long i = 0; i < width; i += 8) {
            vec part = load_some(x, row * width + i, width - i, half, 0) - bias_at(bias, i, width, half);
            top = _mm256_max_ps(top, _mm256_andnot_ps(splat(-0.f), part));
            spoiled = _mm256_or_ps(spoiled, part - part);  // NaN, if any is not finite
        }
        float scale = *(float *)to = max_of(top) / 32768 + sum_of(spoiled), inverse = 1 / scale;
        for (long i = 0; i < width; i += 8) {
            vec part = load_some(x, row * width + i, width - i, half, 0) - bias_at(bias, i, width, half);
            // Past the cache, which has better things to hold until the update.
            _mm_stream_si128((__m128i *)(to + 16 + 2 * i), _mm256_cvtps_ph(part * inverse, 0));
        }
        _mm_sfence();
    }
}

// A row whose record is NULL reads as the bias.
void recall(void *x, const void *bias, long rows, long width, long half, char *const *records, long offset) {
#pragma omp parallel for if (rows * width > PARALLEL_ELEMENTS)
    for (long row = 0; row < rows; row++) {
        const char *from = records[row] ? records[row] + offset : NULL;
        const char *next = records[least(row + 2, rows - 1)] + offset;
        for (long i = 0; i < width; i += 8) {
            vec part = bias_at(bias, i, width, half);
            if (i % 32 == 0) __builtin_prefetch(next + 2 * i, 0, 2);
            if (from) {
                vec stored = _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from + 16 + 2 * i)));
                part = mul_add(stored, splat(*(const float *)from), part);
            }
            store_some(x, row * width + i, width - i, half, part);
        }
    }
}
