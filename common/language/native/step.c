// One decoding step through every block of a Llama, Qwen2 or Qwen3 model, with int16 products.
//
// It calls the kernels in the order that `Decoder.block` does. From Python, the 450 calls would cost more
// than the arithmetic does once few rows are left.
#include "kernels.h"

typedef struct {
    const char *weight;  // packed
    const float *bias;   // or NULL
} Linear;

typedef struct {
    const float *attention_norm, *mlp_norm, *query_norm, *key_norm;  // the last two may be NULL
    Linear qkv, out, up, down;
} Block;

static void project(Linear linear, const float *x, long rows, long in, long out, char *packed, float *y) {
    pack_rows(x, in, rows, in, packed);
    multiply(packed, linear.weight, rows, out, in, linear.bias, 0, y);
}

static void add(float *x, const float *y, long count) {
#pragma omp simd
    for (long i = 0; i < count; i++) x[i] += y[i];
}

// x [rows, hidden] is the residual stream. `wide` and `narrow` each hold `rows` of the widest activation, and
// `packed` its packed form. The cache's arguments are those of `attend_rows`, for the first layer.
// The activations go to `records`, at the `offsets` of a block's input, qkv, out, up and end.
void decode_blocks(const Block *blocks, long layers, long hidden, long inner, long kv_heads, long group,
                   long width, double epsilon, const float *cos, const float *sin, float *x, float *wide,
                   float *narrow, char *packed, float *cache, long plane, const int64_t *places,
                   const int64_t *lengths, long rows, long room, float *scratch, char *const *records,
                   const int64_t *offsets) {
    long heads = kv_heads * group, turned = (heads + kv_heads) * width, fused = turned + kv_heads * width;
    for (const Block *block = blocks; block < blocks + layers; block++, cache += 2 * kv_heads * plane) {
        long at = (block - blocks) * offsets[4];
        keep(x, NULL, rows, hidden, 0, records, at);
        rms_norm(x, block->attention_norm, rows, hidden, epsilon, 0, narrow);
        project(block->qkv, narrow, rows, hidden, fused, packed, wide);
        keep(wide, block->qkv.bias, rows, fused, 0, records, at + offsets[1]);
        for (long row = 0; block->query_norm && row < rows; row++) {
            float *queries = wide + row * fused, *keys = queries + heads * width;
            rms_norm(queries, block->query_norm, heads, width, epsilon, 0, queries);
            rms_norm(keys, block->key_norm, kv_heads, width, epsilon, 0, keys);
        }
        rotate(wide, fused, cos, sin, rows, heads + kv_heads, width / 2, 1, narrow);
        float *mixed = narrow + rows * turned;
        attend_rows(cache, plane, places, lengths, rows, room, kv_heads, group, width, narrow, turned,
                    narrow + heads * width, turned, wide + turned, fused, scratch, mixed);
        project(block->out, mixed, rows, heads * width, hidden, packed, wide);
        keep(wide, block->out.bias, rows, hidden, 0, records, at + offsets[2]);
        add(x, wide, rows * hidden);

        rms_norm(x, block->mlp_norm, rows, hidden, epsilon, 0, narrow);
        project(block->up, narrow, rows, hidden, 2 * inner, packed, wide);
        keep(wide, block->up.bias, rows, 2 * inner, 0, records, at + offsets[3]);
        gate(wide, rows, inner, 0, narrow);
        project(block->down, narrow, rows, inner, hidden, packed, wide);
        add(x, wide, rows * hidden);
    }
    keep(x, NULL, rows, hidden, 0, records, layers * offsets[4]);
}
