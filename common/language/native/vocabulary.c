// Softmax over the vocabulary, for drawing tokens and for their log-probabilities.
#include "vectors.h"

enum { PIECE = 256 };

INLINE float top_of(const void *logits, long at, long words, int half) {
    vec top[2] = {splat(-INFINITY), splat(-INFINITY)};
    for (long i = 0; i < words; i += 16) {
        UNROLLED for (int j = 0; j < 2; j++)
            top[j] =
                _mm256_max_ps(top[j], load_some(logits, at + i + 8 * j, words - i - 8 * j, half, -INFINITY));
    }
    return max_of(_mm256_max_ps(top[0], top[1]));
}

// The unnormalised probabilities of up to PIECE words, and their sum.
INLINE float weigh(const void *logits, long at, long words, int half, float top, float coldness,
                   float *weights) {
    vec sum = {0};
    for (long i = 0; i < least(words, PIECE); i += 8) {
        vec weight = exp_of((load_some(logits, at + i, words - i, half, -INFINITY) - top) * coldness);
        store(weights + i, weight);
        sum += weight;
    }
    return sum_of(sum);
}

// Turns logits [rows, words] into exp((logit - top) / temperature), and gives each row's top and sum.
void exponentiate(void *logits, long rows, long words, long half, double temperature, float *tops,
                  float *sums) {
#pragma omp parallel for schedule(dynamic) if (rows * words > PARALLEL_ELEMENTS)
    for (long row = 0; row < rows; row++) {
        float top = tops[row] = top_of(logits, row * words, words, half), weights[PIECE];
        double sum = 0;
        for (long first = 0; first < words; first += PIECE) {
            long at = row * words + first, left = least(words - first, PIECE);
            sum += weigh(logits, at, left, half, top, 1 / temperature, weights);
            for (long i = 0; i < left; i += 8) store_some(logits, at + i, left - i, half, load(weights + i));
        }
        sums[row] = sum;
    }
}

// The first index at which the running sum passes `target`, which is left relative to that index.
// It never has weight 0, even when rounding carries the target past the end.
static long find(const float *weights, long count, double *target) {
    long last = count - 1, index = 0;
    while (last && !(weights[last] > 0)) last--;
    for (; index < last && *target >= weights[index]; index++) *target -= weights[index];
    return index;
}

// A token for each of uniforms [rows, count], by inverting the cumulative distribution. -1 if it is not
// finite.
void draw(const void *logits, long rows, long words, long half, double temperature, const float *uniforms,
          long count, int64_t *tokens) {
    long pieces = ceil_div(words, PIECE);
#pragma omp parallel for schedule(dynamic) if (rows > 1 && rows * words > PARALLEL_ELEMENTS)
    for (long row = 0; row < rows; row++) {
        long at = row * words;
        float top = top_of(logits, at, words, half), coldness = 1 / temperature, sums[pieces], weights[PIECE];
        double total = 0;
        for (long piece = 0; piece < pieces; piece++) {
            long first = piece * PIECE;
            total += sums[piece] = weigh(logits, at + first, words - first, half, top, coldness, weights);
        }
        for (long i = row * count; i < (row + 1) * count; i++) {
            double target = (1 - (double)uniforms[i]) * total;
            long first = PIECE * find(sums, pieces, &target);
            weigh(logits, at + first, words - first, half, top, coldness, weights);
            tokens[i] = isfinite(total) ? first + find(weights, least(words - first, PIECE), &target) : -1;
        }
    }
}
