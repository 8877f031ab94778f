// Matrix products in 16-bit integers, which AVX2 multiplies twice as fast as it does fp32.
//
// The summed dimension is cut into blocks, and each line's block is scaled to the length LENGTH before it is
// rounded. By Cauchy and Schwarz no dot product of two blocks then passes LENGTH squared, so 32 bits hold it
// exactly. A typical element keeps 11 or 12 bits, where bf16 keeps 8.
//
// A packed matrix is [blocks][panels] of 16 lines: their 16 scales, then [block / 2][16][2] integers.
#include "kernels.h"

enum { LENGTH = 32000, PANEL = 16, STRIP = 8 * PANEL, MOST_BLOCK = 576 };
enum { TASK_DOWN = 8, TASK_ACROSS = 12 };  // panels of each side in one thread's task

typedef struct {
    long panels, blocks, block, panel_bytes;
} Layout;

static Layout layout_of(long lines, long depth) {
    long blocks = ceil_div(depth, MOST_BLOCK), block = 16 * ceil_div(depth, 16 * blocks);
    return (Layout){ceil_div(lines, PANEL), ceil_div(depth, block), block, 64 + 32 * block};
}

INLINE long offset_of(Layout layout, long block, long panel) {
    return (block * layout.panels + panel) * layout.panel_bytes;
}

long packed_bytes(long lines, long depth) {
    Layout layout = layout_of(lines, depth);
    return offset_of(layout, layout.blocks, 0);
}

// What is added covers any squares that underflowed.
INLINE vec scale_of(vec squares) {
    return _mm256_sqrt_ps(squares + splat(1024 * FLT_MIN)) * splat(1.f / LENGTH);
}

INLINE void transpose(__m256i r[8]) {
    __m256i a[8], b[8];
    UNROLLED for (int i = 0; i < 8; i += 2) {
        a[i] = _mm256_unpacklo_epi32(r[i], r[i + 1]);
        a[i + 1] = _mm256_unpackhi_epi32(r[i], r[i + 1]);
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        int from = i / 2 * 4 + i % 2;
        b[2 * i] = _mm256_unpacklo_epi64(a[from], a[from + 2]);
        b[2 * i + 1] = _mm256_unpackhi_epi64(a[from], a[from + 2]);
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        r[i] = _mm256_permute2x128_si256(b[i], b[i + 4], 0x20);
        r[i + 4] = _mm256_permute2x128_si256(b[i], b[i + 4], 0x31);
    }
}

// Up to eight rows of one block, into half a panel.
static void pack_eight_rows(const float *from, long stride, long rows, long depth, long block, char *to) {
    __m256i rounded[8][MOST_BLOCK / 16];
    for (long row = 0; row < 8; row++) {
        if (row >= rows) {
            ((float *)to)[row] = 0;
            memset(rounded[row], 0, 2 * block);
            continue;
        }
        const float *x = from + row * stride;
        vec squares[4] = {0};
        for (long k = 0; k < depth; k += 32) {
            UNROLLED for (int i = 0; i < 4; i++) {
                vec part = load_some(x, k + 8 * i, depth - k - 8 * i, 0, 0);
                squares[i] = mul_add(part, part, squares[i]);
                __builtin_prefetch(x + 2 * stride + k + 8 * i);
            }
        }
        vec scale = scale_of(splat(sum_of(squares[0] + squares[1] + squares[2] + squares[3])));
        vec inverse = 1 / scale;
        ((float *)to)[row] = scale[0];
        for (long k = 0; k < block; k += 16) {
            __m256i low = _mm256_cvtps_epi32(load_some(x, k, depth - k, 0, 0) * inverse);
            __m256i high = _mm256_cvtps_epi32(load_some(x, k + 8, depth - k - 8, 0, 0) * inverse);
            rounded[row][k / 16] = _mm256_packs_epi32(low, high);
        }
    }
    static const int pair_of_lane[8] = {0, 1, 4, 5, 2, 3, 6, 7};  // as `packs` leaves them
    for (long piece = 0; piece < block / 16; piece++) {
        __m256i square[8];
        UNROLLED for (int i = 0; i < 8; i++) square[i] = rounded[i][piece];
        transpose(square);
        UNROLLED for (int i = 0; i < 8; i++)
            _mm256_storeu_si256((__m256i *)(to + 64 + 64 * (8 * piece + pair_of_lane[i])), square[i]);
    }
}

// The lines are the rows of from [lines, depth].
void pack_rows(const float *from, long stride, long lines, long depth, char *to) {
    Layout layout = layout_of(lines, depth);
#pragma omp parallel for collapse(2) schedule(guided) if (lines * depth > 2 * PARALLEL_ELEMENTS)
    for (long panel = 0; panel < layout.panels; panel++)
        for (long block = 0; block < layout.blocks; block++)
            for (long row = panel * PANEL; row < (panel + 1) * PANEL; row += 8) {
                long k = block * layout.block;
                pack_eight_rows(from + row * stride + k, stride, lines - row, least(layout.block, depth - k),
                                layout.block, to + offset_of(layout, block, panel) + 4 * (row % PANEL));
            }
}

INLINE void pack_strip(const float *from, long stride, long columns, long depth, Layout layout, char *to) {
    vec inverse[STRIP / 8] = {0};
    long vectors = 2 * ceil_div(columns, PANEL);
    for (long k = 0; k < depth; k++) {
        UNROLLED for (long i = 0; i < vectors; i++) {
            vec x = load_some(from, k * stride + 8 * i, columns - 8 * i, 0, 0);
            inverse[i] = mul_add(x, x, inverse[i]);
            if (i % 2 == 0) __builtin_prefetch(from + (k + 6) * stride + 8 * i);
        }
    }
    for (long i = 0; i < vectors; i++) {
        vec scale = scale_of(inverse[i]);
        store((float *)(to + i / 2 * layout.panel_bytes) + i % 2 * 8, scale);
        inverse[i] = 1 / scale;
    }
    for (long k = 0; k < layout.block; k += 2) {
        UNROLLED for (long i = 0; i < vectors; i++) {
            long at = k * stride + 8 * i;
            vec even = k < depth ? load_some(from, at, columns - 8 * i, 0, 0) : splat(0);
            vec odd = k + 1 < depth ? load_some(from, at + stride, columns - 8 * i, 0, 0) : splat(0);
            __m256i high = _mm256_slli_epi32(_mm256_cvtps_epi32(odd * inverse[i]), 16);
            __m256i pairs = _mm256_blend_epi16(_mm256_cvtps_epi32(even * inverse[i]), high, 0xaa);
            _mm256_storeu_si256((__m256i *)(to + i / 2 * layout.panel_bytes + 64 + 32 * (k + i % 2)), pairs);
        }
    }
}

// The lines are the columns of from [depth, lines].
void pack_columns(const float *from, long stride, long lines, long depth, char *to) {
    Layout layout = layout_of(lines, depth);
#pragma omp parallel for collapse(2) schedule(dynamic) if (lines * depth > 2 * PARALLEL_ELEMENTS)
    for (long block = 0; block < layout.blocks; block++)
        for (long column = 0; column < lines; column += STRIP) {
            long k = block * layout.block, deep = least(layout.block, depth - k);
            char *strip = to + offset_of(layout, block, column / PANEL);
            if (lines - column >= STRIP)
                pack_strip(from + k * stride + column, stride, STRIP, deep, layout, strip);
            else pack_strip(from + k * stride + column, stride, lines - column, deep, layout, strip);
        }
}

typedef struct {
    const char *left, *right;  // the left one starts at the tile's first line
    const char *ahead;         // what to fetch into the cache meanwhile, `pace` bytes for each four pairs
    long pace, pairs;
    float *out;
    const float *start;  // what the product is added to: `out`, a bias or nothing
    long out_stride, start_stride, columns;
} Tile;

// Six rows take all 16 registers: 12 sums, two of the right panel, one of the left, and a product.
INLINE void multiply_tile(const Tile *tile, const int rows) {
    __m256i sums[6][2];
    UNROLLED for (int row = 0; row < rows; row++) {
        sums[row][0] = sums[row][1] = _mm256_setzero_si256();
        __builtin_prefetch(tile->out + row * tile->out_stride, 1);
    }
    const char *left = tile->left + 64, *right = tile->right + 64, *ahead = tile->ahead;
    const long pace = tile->pace;
    for (const char *end = right + 64 * tile->pairs; right < end; left += 256, right += 256, ahead += pace) {
        __builtin_prefetch(ahead, 0, 2);
        __builtin_prefetch(ahead + 64, 0, 2);
        if (rows < 4) {
            __builtin_prefetch(ahead + 128, 0, 2);
            __builtin_prefetch(ahead + 192, 0, 2);
        }
        UNROLLED for (int pair = 0; pair < 4; pair++) {
            __m256i low = _mm256_loadu_si256((const __m256i *)(right + 64 * pair));
            __m256i high = _mm256_loadu_si256((const __m256i *)(right + 64 * pair + 32));
            UNROLLED for (int row = 0; row < rows; row++) {
                // Written out, because the compiler regroups intrinsics and then runs out of registers.
                __asm__(
                    "vpbroadcastd %[x], %%ymm14\n"
                    "vpmaddwd %[low], %%ymm14, %%ymm15\n"
                    "vpmaddwd %[high], %%ymm14, %%ymm14\n"
                    "vpaddd %%ymm15, %[first], %[first]\n"
                    "vpaddd %%ymm14, %[second], %[second]"
                    : [first] "+x"(sums[row][0]), [second] "+x"(sums[row][1])
                    :
                    [x] "m"(*(const int32_t *)(left + 64 * pair + 4 * row)), [low] "x"(low), [high] "x"(high)
                    : "xmm14", "xmm15");
            }
        }
    }
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int side = 0; side < 2; side++) {
            long columns = tile->columns - 8 * side;
            vec scale = splat(((const float *)tile->left)[row]) * load((const float *)tile->right + 8 * side);
            vec result = _mm256_cvtepi32_ps(sums[row][side]) * scale;
            if (tile->start)
                result += load_some(tile->start, row * tile->start_stride + 8 * side, columns, 0, 0);
            store_some(tile->out, row * tile->out_stride + 8 * side, columns, 0, result);
        }
    }
}

static void multiply_panels(Tile *tile, long rows) {
    for (long tiles = ceil_div(rows, 6); tiles; tiles--) {
        long now = ceil_div(rows, tiles);
        switch (now) {
            case 1: multiply_tile(tile, 1); break;
            case 2: multiply_tile(tile, 2); break;
            case 3: multiply_tile(tile, 3); break;
            case 4: multiply_tile(tile, 4); break;
            case 5: multiply_tile(tile, 5); break;
            default: multiply_tile(tile, 6);
        }
        rows -= now;
        tile->left += 4 * now;
        tile->out += now * tile->out_stride;
        if (tile->start) tile->start += now * tile->start_stride;
        tile->ahead += tile->pace * tile->pairs / 4;
    }
}

// out [rows, columns] = start + left [rows, depth] times the transpose of right [columns, depth].
// A `start_stride` of 0 makes `start` a bias. It may be `out` itself, or NULL.
void multiply(const char *left, const char *right, long rows, long columns, long depth, const float *start,
              long start_stride, float *out) {
    Layout down = layout_of(rows, depth), across = layout_of(columns, depth);
    // A task's left panels stay in the second cache while its right panels stream past them.
    long most = down.panels > TASK_DOWN ? TASK_ACROSS : 8 * TASK_ACROSS, threads = omp_get_max_threads();
    long bands = ceil_div(down.panels, TASK_DOWN), high = ceil_div(down.panels, bands);
    long wide =
        ceil_div(across.panels, ceil_div(threads * ceil_div(across.panels * bands, most * threads), bands));
#pragma omp parallel for collapse(2) schedule(dynamic) if (columns * depth > PARALLEL_ELEMENTS || bands > 1)
    for (long first = 0; first < across.panels; first += wide)
        for (long top = 0; top < rows; top += high * PANEL) {
            long bottom = least(top + high * PANEL, rows), last = least(first + wide, across.panels);
            long tiles = (bottom - top) / PANEL * 3 + ceil_div((bottom - top) % PANEL, 6);
            Tile tile = {.pace = ceil_div(256, tiles), .pairs = down.block / 2, .out_stride = columns};
            for (long block = 0; block < down.blocks; block++)
                for (long panel = first; panel < last; panel++) {
                    int turns = panel + 1 == last && block + 1 < down.blocks;
                    tile.right = right + offset_of(across, block, panel);
                    tile.ahead =
                        turns ? right + offset_of(across, block + 1, first) : tile.right + across.panel_bytes;
                    tile.columns = columns - panel * PANEL;
                    for (long row = top; row < bottom; row += PANEL) {
                        tile.left = left + offset_of(down, block, row / PANEL);
                        tile.out = out + row * columns + panel * PANEL;
                        tile.start_stride = block ? columns : start_stride;
                        tile.start = block   ? tile.out
                                     : start ? start + row * start_stride + panel * PANEL
                                             : NULL;
                        multiply_panels(&tile, least(PANEL, bottom - row));
                    }
                }
        }
}
