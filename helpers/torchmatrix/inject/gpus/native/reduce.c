// The arithmetic of NCCL's reductions. As in NCCL, each partial result is rounded to the tensor's own type.
#include "simulation.h"

#include <math.h>
#include <string.h>

enum { INT8, UINT8, INT32, UINT32, INT64, UINT64, FLOAT16, FLOAT32, FLOAT64, BFLOAT16, FLOAT8_E4M3, FLOAT8_E5M2 };
enum { SUM, PRODUCT, MAXIMUM, MINIMUM, AVERAGE };

size_t size_of_type(int type) {
    static const size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
    return 0 <= type && type <= FLOAT8_E5M2 ? sizes[type] : 0;
}

// Older compilers have no 16-bit floats.

static float from_float16(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? ldexpf(1024 + fraction, exponent - 25)
                                : ldexpf(fraction, -24);
    return bits >> 15 ? -size : size;
}

static uint16_t to_float16(float value) {
    uint16_t sign = signbit(value) ? 0x8000 : 0;
    float size = fabsf(value);
    if (isnan(value)) return 0x7e00;
    if (size >= 65520) return sign | 0x7c00;
    int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
    return sign | (((exponent + 14) << 10) + lrintf(ldexpf(size, 10 - exponent)));
}

static float from_bfloat16(uint16_t bits) {
    uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

static uint16_t to_bfloat16(float value) {
    uint32_t wide;
    memcpy(&wide, &value, sizeof wide);
    return isnan(value) ? 0x7fc0 : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;  // to the nearest, and ties to even
}

#define AS_IT_IS(value) (value)
#define COMBINED(a, b) \
    (operation == PRODUCT ? a * b : operation == MAXIMUM ? (a > b ? a : b) : operation == MINIMUM ? (a < b ? a : b) : a + b)

// To average, NCCL scales floats before it sums them, which keeps fp16 from overflowing. Integers it divides after.
#define REDUCE(Stored, Wide, load, store, is_float) \
    for (size_t index = 0; index < count; index++) { \
        Wide total = 0; \
        for (int rank = 0; rank < ranks; rank++) { \
            Wide part = load(((const Stored *)parts)[rank * count + index]); \
            if (operation == AVERAGE && is_float) part = load(store(part * load(store((Wide)1 / ranks)))); \
            total = rank ? load(store(COMBINED(total, part))) : part; \
        } \
        ((Stored *)result)[index] = store(operation == AVERAGE && !is_float ? total / ranks : total); \
    } \
    return NCCL_OK

// `parts` holds the values of each rank, one rank after another.
int reduce_parts(void *result, const char *parts, int ranks, size_t count, int type, int operation) {
    switch (type) {
        case INT8: REDUCE(int8_t, int64_t, AS_IT_IS, (int8_t), false);
        case UINT8: REDUCE(uint8_t, uint64_t, AS_IT_IS, (uint8_t), false);
        case INT32: REDUCE(int32_t, int64_t, AS_IT_IS, (int32_t), false);
        case UINT32: REDUCE(uint32_t, uint64_t, AS_IT_IS, (uint32_t), false);
        case INT64: REDUCE(int64_t, __int128, AS_IT_IS, (int64_t), false);
        case UINT64: REDUCE(uint64_t, uint64_t, AS_IT_IS, AS_IT_IS, false);
        case FLOAT16: REDUCE(uint16_t, float, from_float16, to_float16, true);
        case FLOAT32: REDUCE(float, float, AS_IT_IS, AS_IT_IS, true);
        case FLOAT64: REDUCE(double, double, AS_IT_IS, AS_IT_IS, true);
        case BFLOAT16: REDUCE(uint16_t, float, from_bfloat16, to_bfloat16, true);
        default:
            note_limit("a reduction in fp8");
            return nccl_failure(NCCL_INVALID_ARGUMENT, "torchmatrix's simulated GPUs cannot reduce fp8");
    }
}
