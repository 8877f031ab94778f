// Attention over a prefix tree, in fp32, with no score ever stored for the backward pass.
//
// Sixteen consecutive queries of one key head fill the lanes of two vectors. In depth-first order they see
// only the ancestors of the first one's node and their own nodes, so the work is the tree's size times its
// depth.
#include "vectors.h"

enum { LANES = 16, TILE = 6, CHUNK = 8 * TILE, MOST_WIDTH = 256 };

typedef vec Lanes[2];

typedef struct {
    const int32_t *parents, *ends;  // node j is i or an ancestor of i exactly when j <= i < ends[j]
    long nodes, kv_heads, group, width;
} Tree;

typedef struct {
    long lanes, count;
    int32_t *keys;  // `count` of them, padded to whole tiles
    int32_t node[LANES];
    long head[LANES];
} Block;

static Block block_of(const Tree *tree, long kv_head, long first, int32_t *keys) {
    Block block = {.lanes = least(LANES, tree->nodes * tree->group - first), .keys = keys};
    for (long lane = 0; lane < LANES; lane++) {
        long query = first + least(lane, block.lanes - 1);
        block.node[lane] = query / tree->group;
        block.head[lane] = kv_head * tree->group + query % tree->group;
    }
    for (int32_t node = tree->parents[block.node[0]]; node >= 0; node = tree->parents[node])
        keys[block.count++] = node;
    for (int32_t node = block.node[0]; node <= block.node[LANES - 1]; node++) keys[block.count++] = node;
    for (long i = block.count; i % TILE; i++) keys[i] = 0;
    return block;
}

// Each lane's row of from [nodes, heads, width], as rows [lanes, width] and across the lanes.
static void gather(const Block *block, const float *from, long stride, long width, float scale, float *rows,
                   Lanes *across) {
    for (long lane = 0; lane < LANES; lane++) {
        const float *row = from + block->node[lane] * stride + block->head[lane] * width;
        float kept = lane < block->lanes ? scale : 0;
        for (long d = 0; d < width; d += 8) store(rows + lane * width + d, load(row + d) * kept);
        for (long d = 0; d < width; d++) ((float *)across)[d * LANES + lane] = rows[lane * width + d];
    }
}

static void scatter(const Block *block, const Lanes *across, long stride, long width, float *to) {
    for (long lane = 0; lane < block->lanes; lane++) {
        float *row = to + block->node[lane] * stride + block->head[lane] * width;
        for (long d = 0; d < width; d++) row[d] = ((const float *)across)[d * LANES + lane];
    }
}

// out [key] = table [keys[key]] . across
static void dot_keys(const float *table, const int32_t *keys, long count, long width, const Lanes *across,
                     Lanes *out) {
    for (long first = 0; first < count; first += TILE) {
        const float *rows[TILE];
        vec sums[TILE][2];
        UNROLLED for (int i = 0; i < TILE; i++) {
            rows[i] = table + keys[first + i] * width;
            sums[i][0] = sums[i][1] = splat(0);
        }
#pragma GCC unroll 2
        for (long d = 0; d < width; d++) {
            UNROLLED for (int i = 0; i < 2 * TILE; i++)
                sums[i / 2][i % 2] = mul_add(splat(rows[i / 2][d]), across[d][i % 2], sums[i / 2][i % 2]);
        }
        UNROLLED for (int i = 0; i < 2 * TILE; i++) out[first + i / 2][i % 2] = sums[i / 2][i % 2];
    }
}

INLINE void mix_columns(const float *table, const int32_t *keys, long count, long width, const Lanes *weights,
                        Lanes *across, const int columns) {
    vec sums[TILE][2];
    UNROLLED for (int i = 0; i < 2 * columns; i++) sums[i / 2][i % 2] = across[i / 2][i % 2];
    for (long key = 0; key < count; key++) {
        const float *row = table + keys[key] * width;
        UNROLLED for (int i = 0; i < 2 * columns; i++)
            sums[i / 2][i % 2] = mul_add(splat(row[i / 2]), weights[key][i % 2], sums[i / 2][i % 2]);
    }
    UNROLLED for (int i = 0; i < 2 * columns; i++) across[i / 2][i % 2] = sums[i / 2][i % 2];
}

// across [d] += the sum of weights [key] * table [keys[key], d]
static void mix_keys(const float *table, const int32_t *keys, long count, long width, const Lanes *weights,
                     Lanes *across) {
    long d = 0;
    for (; width - d >= 12 || width - d == 6 || width - d == 10; d += 6)
        mix_columns(table + d, keys, count, width, weights, across + d, 6);
    for (; d < width; d += 4) mix_columns(table + d, keys, count, width, weights, across + d, 4);
}

INLINE void spread_columns(float *table, const int32_t *keys, long width, const Lanes *weights,
                           const float *rows, const int vectors) {
    vec sums[TILE][2] = {0};
    for (long lane = 0; lane < LANES; lane++) {
        UNROLLED for (int i = 0; i < TILE; i++) {
            vec weight = splat(((const float *)weights[i])[lane]);
            UNROLLED for (int j = 0; j < vectors; j++)
                sums[i][j] = mul_add(weight, load(rows + lane * width + 8 * j), sums[i][j]);
        }
    }
    UNROLLED for (int i = 0; i < TILE; i++) {
        float *row = table + keys[i] * width;
        UNROLLED for (int j = 0; j < vectors; j++) store(row + 8 * j, load(row + 8 * j) + sums[i][j]);
    }
}

// table [keys[key]] += the sum of weights [key, lane] * rows [lane]
static void spread_keys(float *table, const int32_t *keys, long count, long width, const Lanes *weights,
                        const float *rows) {
    for (long first = 0; first < count; first += TILE) {
        long d = 0;
        for (; d + 16 <= width; d += 16)
            spread_columns(table + d, keys + first, width, weights + first, rows + d, 2);
        if (d < width) spread_columns(table + d, keys + first, width, weights + first, rows + d, 1);
    }
}

// Of the scores of keys `first` up to `last`, hides those that a lane must not see.
static void hide(const Tree *tree, const Block *block, long first, long last, Lanes *scores) {
    for (long i = first; i < last; i++) {
        int32_t key = block->keys[i], end = i < block->count ? tree->ends[key] : 0;
        if (key <= block->node[0] && block->node[LANES - 1] < end) continue;
        for (int side = 0; side < 2; side++) {
            __m256i nodes = _mm256_loadu_si256((const __m256i *)block->node + side);
            __m256i seen = _mm256_andnot_si256(_mm256_cmpgt_epi32(_mm256_set1_epi32(key), nodes),
                                               _mm256_cmpgt_epi32(_mm256_set1_epi32(end), nodes));
            scores[i - first][side] = _mm256_blendv_ps(splat(-INFINITY), scores[i - first][side], (vec)seen);
        }
    }
}

// queries and out are [nodes, heads, width], keys and values [kv heads, nodes, width].
// normalizers is [kv heads, blocks, LANES], and scratch [threads, room], where room is the depth + 32.
void attend_tree(const int32_t *parents, const int32_t *ends, long nodes, long kv_heads, long group,
                 long width, const float *queries, long stride, const float *keys, const float *values,
                 float *out, float *normalizers, int32_t *scratch, long room) {
    Tree tree = {parents, ends, nodes, kv_heads, group, width};
    long blocks = ceil_div(nodes * group, LANES);
#pragma omp parallel for schedule(dynamic, 4) if (nodes * width > PARALLEL_ELEMENTS / 8)
    for (long task = 0; task < kv_heads * blocks; task++) {
        long table = task / blocks * nodes * width;
        Block block =
            block_of(&tree, task / blocks, task % blocks * LANES, scratch + omp_get_thread_num() * room);
        float rows[LANES * MOST_WIDTH];
        Lanes across[MOST_WIDTH], mixed[MOST_WIDTH], scores[CHUNK];
        Lanes top = {splat(-FLT_MAX), splat(-FLT_MAX)}, total = {0};
        gather(&block, queries, stride, width, 1 / sqrtf(width), rows, across);
        memset(mixed, 0, width * sizeof(Lanes));
        for (long first = 0; first < block.count; first += CHUNK) {
            long count = least(CHUNK, block.count - first);
            dot_keys(keys + table, block.keys + first, count, width, across, scores);
            hide(&tree, &block, first, first + count, scores);
            for (int side = 0; side < 2; side++) {
                vec higher = top[side];
                for (long i = 0; i < count; i++) higher = _mm256_max_ps(higher, scores[i][side]);
                vec shrink = exp_of(top[side] - higher), sum = total[side] * shrink;
                for (long i = 0; i < count; i++) sum += scores[i][side] = exp_of(scores[i][side] - higher);
                for (long d = 0; d < width; d++) mixed[d][side] *= shrink;
                top[side] = higher, total[side] = sum;
            }
            mix_keys(values + table, block.keys + first, count, width, scores, mixed);
        }
        for (int side = 0; side < 2; side++) {
            vec inverse = 1 / total[side];
            for (long d = 0; d < width; d++) mixed[d][side] *= inverse;
            for (int i = 0; i < 8; i++)
                normalizers[task * LANES + 8 * side + i] = top[side][i] + logf(total[side][i]);
        }
        scatter(&block, mixed, kv_heads * group * width, width, out);
    }
}

// pair_grads is [parts, 2, kv heads, nodes, width] and starts at 0. Each part has its own, so that no two
// threads add to one number, and the result does not depend on their timing.
void attend_tree_backward(const int32_t *parents, const int32_t *ends, long nodes, long kv_heads, long group,
                          long width, const float *queries, long stride, const float *keys,
                          const float *values, const float *out, const float *normalizers, int32_t *scratch,
                          long room, const float *out_grad, float *query_grad, float *pair_grads,
                          long parts) {
    Tree tree = {parents, ends, nodes, kv_heads, group, width};
    long blocks = ceil_div(nodes * group, LANES), hidden = kv_heads * group * width;
    float scale = 1 / sqrtf(width);
#pragma omp parallel for collapse(2) schedule(dynamic) if (nodes * width > PARALLEL_ELEMENTS / 8)
    for (long kv_head = 0; kv_head < kv_heads; kv_head++)
        for (long part = 0; part < parts; part++)
            for (long index = part; index < blocks; index += parts) {
                long table = kv_head * nodes * width;
                float *key_grad = pair_grads + 2 * part * kv_heads * nodes * width + table;
                float *value_grad = key_grad + kv_heads * nodes * width;
                const float *normalizer = normalizers + (kv_head * blocks + index) * LANES;
                Block block = block_of(&tree, kv_head, index * LANES, scratch + omp_get_thread_num() * room);
                float query_rows[LANES * MOST_WIDTH], grad_rows[LANES * MOST_WIDTH], means[LANES];
                Lanes query[MOST_WIDTH], grad[MOST_WIDTH], sums[MOST_WIDTH], weights[CHUNK], slopes[CHUNK];
                gather(&block, queries, stride, width, scale, query_rows, query);
                gather(&block, out_grad, hidden, width, 1, grad_rows, grad);
                for (long lane = 0; lane < LANES; lane++) {
                    const float *mixed = out + block.node[lane] * hidden + block.head[lane] * width;
                    vec sum = {0};
                    for (long d = 0; d < width; d += 8)
                        sum = mul_add(load(mixed + d), load(grad_rows + lane * width + d), sum);
                    means[lane] = sum_of(sum);
                }
                memset(sums, 0, width * sizeof(Lanes));
                for (long first = 0; first < block.count; first += CHUNK) {
                    long count = TILE * ceil_div(least(CHUNK, block.count - first), TILE);
                    const int32_t *some = block.keys + first;
                    dot_keys(keys + table, some, count, width, query, weights);
                    hide(&tree, &block, first, first + count, weights);
                    dot_keys(values + table, some, count, width, grad, slopes);
                    for (long i = 0; i < count; i++)
                        for (int side = 0; side < 2; side++) {
                            vec weight = exp_of(weights[i][side] - load(normalizer + 8 * side));
                            slopes[i][side] = weight * (slopes[i][side] - load(means + 8 * side));
                            weights[i][side] = weight;
                        }
                    spread_keys(value_grad, some, count, width, weights, grad_rows);
                    spread_keys(key_grad, some, count, width, slopes, query_rows);
                    mix_keys(keys + table, some, count, width, slopes, sums);
                }
                for (long d = 0; d < width; d++) sums[d][0] *= scale, sums[d][1] *= scale;
                scatter(&block, sums, hidden, width, query_grad);
            }
}
