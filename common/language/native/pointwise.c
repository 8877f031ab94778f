// The steps between the matrix products, each in one pass over memory.
#include "kernels.h"

#define EACH_ROW \
    _Pragma("omp parallel for if (rows * width > PARALLEL_ELEMENTS)") for (long row = 0; row < rows; row++)
#define EACH_VECTOR(count) for (long i = 0, left = (count); left > 0; i += 8, left -= 8)

INLINE float inverse_rms(const float *x, long width, float epsilon) {
    vec squares = {0};
    EACH_VECTOR (width) {
        vec part = load_some(x, i, left, 0, 0);
        squares = mul_add(part, part, squares);
    }
    return 1 / sqrtf(sum_of(squares) / width + epsilon);
}

void rms_norm(const float *x, const float *weight, long rows, long width, double epsilon, long half,
              void *out) {
    EACH_ROW {
        long at = row * width;
        float scale = inverse_rms(x + at, width, epsilon);
        EACH_VECTOR (width) {
            vec normal = load_some(x, at + i, left, 0, 0) * scale;
            store_some(out, at + i, left, half, normal * load_some(weight, i, left, 0, 0));
        }
    }
}

// weight_grads is [parts, width] and starts at 0. Its sum is the same whichever thread takes which part.
void rms_norm_backward(const float *x, const float *weight, long rows, long width, double epsilon, long half,
                       const void *grad, float *x_grad, float *weight_grads, long parts) {
#pragma omp parallel for if (rows * width > PARALLEL_ELEMENTS)
    for (long part = 0; part < parts; part++)
        for (long row = rows * part / parts; row < rows * (part + 1) / parts; row++) {
            long at = row * width;
            float scale = inverse_rms(x + at, width, epsilon), *sums = weight_grads + part * width;
            vec along = {0};
            EACH_VECTOR (width) {
                vec both = load_some(grad, at + i, left, half, 0) * load_some(x, at + i, left, 0, 0) * scale;
                store_some(sums, i, left, 0, load_some(sums, i, left, 0, 0) + both);
                along = mul_add(both, load_some(weight, i, left, 0, 0), along);
            }
            float pull = sum_of(along) / width * scale;
            EACH_VECTOR (width) {
                vec weighted = load_some(grad, at + i, left, half, 0) * load_some(weight, i, left, 0, 0);
                store_some(x_grad, at + i, left, 0,
                           (weighted - load_some(x, at + i, left, 0, 0) * pull) * scale);
            }
        }
}

// x is [rows, heads, 2, pairs], with `stride` between rows. cos and sin are [rows, pairs].
void rotate(const float *x, long stride, const float *cos, const float *sin, long rows, long heads,
            long pairs, double direction, float *out) {
    long width = 2 * heads * pairs;
    EACH_ROW {
        EACH_VECTOR (pairs) {
            vec c = load_some(cos, row * pairs + i, left, 0, 0);
            vec s = load_some(sin, row * pairs + i, left, 0, 0) * (float)direction;
            for (long at = i; at < width; at += 2 * pairs) {
                vec first = load_some(x, row * stride + at, left, 0, 0);
                vec second = load_some(x, row * stride + at + pairs, left, 0, 0);
                store_some(out, row * width + at, left, 0, first * c - second * s);
                store_some(out, row * width + at + pairs, left, 0, second * c + first * s);
            }
        }
    }
}

INLINE vec sigmoid(vec x) { return 1 / (1 + exp_of(-x)); }

// both is [rows, 2, width].
void gate(const void *both, long rows, long width, long half, void *out) {
    EACH_ROW {
        EACH_VECTOR (width) {
            long at = 2 * row * width + i;
            vec first = load_some(both, at, left, half, 0),
                second = load_some(both, at + width, left, half, 0);
            store_some(out, row * width + i, left, half, first * second * sigmoid(first));
        }
    }
}

void gate_backward(const void *both, long rows, long width, long half, const void *grad, void *both_grad) {
    EACH_ROW {
        EACH_VECTOR (width) {
            long at = 2 * row * width + i;
            vec first = load_some(both, at, left, half, 0),
                second = load_some(both, at + width, left, half, 0);
            vec open = sigmoid(first), passed = load_some(grad, row * width + i, left, half, 0) * open;
            store_some(both_grad, at, left, half, passed * second * (1 + first * (1 - open)));
            store_some(both_grad, at + width, left, half, passed * first);
        }
    }
}
