// Attention for one new token of each row, over keys and values that lie wherever the row's table says.
#include "kernels.h"

enum { HEADS = 3, KEYS = 4 };  // of a tile, whose 12 sums nearly fill the registers

typedef struct {
    const float *keys, *values;
    const int64_t *places;
    long length, width, room;
    float *scores;  // [HEADS, room]
} Row;

INLINE void score(const Row *row, const float *queries, const int heads) {
    long width = row->width, last = row->length - 1;
    __m128 scale = _mm_set1_ps(1 / sqrtf(width));
    for (long first = 0; first <= last; first += KEYS) {
        const float *keys[KEYS];
        vec sums[HEADS][KEYS] = {0};
        UNROLLED for (int i = 0; i < KEYS; i++) {
            long place = row->places[least(first + i, last)],
                 later = row->places[least(first + i + 12, last)];
            keys[i] = row->keys + place;
            for (long d = 0; d < width; d += 16) {
                __builtin_prefetch(row->keys + later + d);
                __builtin_prefetch(row->values + place + d, 0, 2);
            }
        }
        for (long d = 0; d < width; d += 8) {
            UNROLLED for (int i = 0; i < KEYS; i++) {
                vec key = load(keys[i] + d);
                UNROLLED for (int h = 0; h < heads; h++)
                    sums[h][i] = mul_add(key, load(queries + h * width + d), sums[h][i]);
            }
        }
        UNROLLED for (int h = 0; h < heads; h++) {
            vec halves = _mm256_hadd_ps(_mm256_hadd_ps(sums[h][0], sums[h][1]),
                                        _mm256_hadd_ps(sums[h][2], sums[h][3]));
            __m128 four = _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
            _mm_storeu_ps(row->scores + h * row->room + first, four * scale);
        }
    }
}

// Leaves the weights unnormalised, and returns their sum.
static float soften(float *scores, long length) {
    store(scores + length, splat(-INFINITY));
    vec top = splat(-INFINITY), sum = {0};
    for (long i = 0; i < length; i += 8) top = _mm256_max_ps(top, load(scores + i));
    top = splat(max_of(top));
    for (long i = 0; i < length; i += 8) {
        vec weight = exp_of(load(scores + i) - top);
        store(scores + i, weight);
        sum += weight;
    }
    return sum_of(sum);
}

INLINE void mix(const Row *row, long d, const float *totals, float *out, const int heads, const int vectors) {
    vec sums[HEADS][4] = {0};
    for (long key = 0; key < row->length; key++) {
        const float *value = row->values + row->places[key] + d;
        UNROLLED for (int i = 0; i < vectors; i++) {
            vec part = load(value + 8 * i);
            UNROLLED for (int h = 0; h < heads; h++)
                sums[h][i] = mul_add(part, splat(row->scores[h * row->room + key]), sums[h][i]);
        }
    }
    UNROLLED for (int h = 0; h < heads; h++) {
        UNROLLED for (int i = 0; i < vectors; i++)
            store(out + h * row->width + d + 8 * i, sums[h][i] / totals[h]);
    }
}

INLINE void attend_heads(const Row *row, const float *queries, float *out, const int heads) {
    float totals[HEADS];
    score(row, queries, heads);
    for (int h = 0; h < heads; h++) totals[h] = soften(row->scores + h * row->room, row->length);
    long d = 0;
    for (; d + 32 <= row->width; d += 32) mix(row, d, totals, out, heads, 4);
    for (; d < row->width; d += 8) mix(row, d, totals, out, heads, 1);
}

// A key is at cache [head * plane + place], and its value `kv_heads` planes on. Each row's last place is
// filled first. places is [rows, room], and scratch [threads, HEADS, room], where room is at least the
// longest row + 8.
void attend_rows(float *cache, long plane, const int64_t *places, const int64_t *lengths, long rows,
                 long room, long kv_heads, long group, long width, const float *queries, long query_stride,
                 const float *keys, long key_stride, const float *values, long value_stride, float *scratch,
                 float *out) {
#pragma omp parallel for collapse(2) \
    schedule(guided) if (rows * kv_heads * lengths[0] * width > PARALLEL_ELEMENTS)
    for (long kv_head = 0; kv_head < kv_heads; kv_head++)
        for (long index = 0; index < rows; index++) {
            float *own_keys = cache + kv_head * plane, *own_values = own_keys + kv_heads * plane;
            Row row = {own_keys,
                       own_values,
                       places + index * room,
                       lengths[index],
                       width,
                       room,
                       scratch + omp_get_thread_num() * HEADS * room};
            long place = row.places[row.length - 1];
            memcpy(own_keys + place, keys + index * key_stride + kv_head * width, 4 * width);
            memcpy(own_values + place, values + index * value_stride + kv_head * width, 4 * width);
            for (long head = kv_head * group, end = head + group; head < end; head += HEADS) {
                const float *query = queries + index * query_stride + head * width;
                float *mixed = out + (index * kv_heads * group + head) * width;
                if (end - head >= 3) attend_heads(&row, query, mixed, 3);
                else if (end - head == 2) attend_heads(&row, query, mixed, 2);
                else attend_heads(&row, query, mixed, 1);
            }
        }
}
