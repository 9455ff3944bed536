/* The loops over whole rows. They are plain C for the compiler to vectorise, and kernel.c includes this file once for
 * each set of instructions, with NAMED and TARGET defined.
 */

TARGET static void NAMED(add_scaled)(float *restrict sums, const float *restrict row, float factor, int count) {
    for (int index = 0; index < count; index++) sums[index] += factor * row[index];
}

TARGET static float NAMED(dot)(const float *restrict first, const float *restrict second, int count) {
    enum { LANES = 32 }; /* separate sums, since the compiler may not reorder one */
    float sums[LANES] = {0};
    int index = 0;
    for (; index + LANES <= count; index += LANES)
        for (int lane = 0; lane < LANES; lane++) sums[lane] += first[index + lane] * second[index + lane];
    for (int lane = 0; lane < 16; lane++) sums[lane] += sums[lane + 16];
    for (int lane = 0; lane < 8; lane++) sums[lane] += sums[lane + 8];
    float total = (sums[0] + sums[4]) + (sums[1] + sums[5]) + ((sums[2] + sums[6]) + (sums[3] + sums[7]));
    for (; index < count; index++) total += first[index] * second[index];
    return total;
}

/* Four campaigns at a time, which share each load of the vector. */
TARGET __attribute__((always_inline)) static inline void NAMED(coarse_products_of)(
    int32_t *restrict products, const int16_t *restrict weights, const int16_t *restrict vector, int campaigns, int size
) {
    for (int campaign = 0; campaign < campaigns; campaign += 4, weights += 4 * size) {
        int32_t first = 0, second = 0, third = 0, fourth = 0;
        for (int index = 0; index < size; index++) {
            first += weights[index] * vector[index];
            second += weights[size + index] * vector[index];
            third += weights[2 * size + index] * vector[index];
            fourth += weights[3 * size + index] * vector[index];
        }
        products[campaign] = first;
        products[campaign + 1] = second;
        products[campaign + 2] = third;
        products[campaign + 3] = fourth;
    }
}

/* Each campaign's logit from the vector, with both sides in 16 bits. Returns how far off any of them can be. */
TARGET static float NAMED(coarse_logits)(const Scorer *scorer, const float *restrict vector) {
    const int size = scorer->embedding.dimension, campaigns = scorer->campaigns;
    float largest = 1e-20f, total = 0;
    for (int index = 0; index < size; index++) {
        float magnitude = fabsf(vector[index]);
        largest = magnitude > largest ? magnitude : largest;
        total += magnitude;
    }
    if (!(total < 1e20f)) return INFINITY;
    const float step = largest / (float)scorer->coarse_limit, per_step = 1 / step;
    int16_t coarse[MAX_DIMENSION];
    for (int index = 0; index < size; index++)
        coarse[index] = (int16_t)(vector[index] * per_step + (vector[index] < 0 ? -0.5f : 0.5f));
    if (size == 128) /* the default, unrolled */
        NAMED(coarse_products_of)(scorer->products, scorer->coarse_weights, coarse, campaigns, 128);
    else
        NAMED(coarse_products_of)(scorer->products, scorer->coarse_weights, coarse, campaigns, size);
    const float unit = step * scorer->coarse_step;
    const int32_t *restrict products = scorer->products;
    float *restrict logits = scorer->name_logits;
    for (int campaign = 0; campaign < campaigns; campaign++) logits[campaign] = unit * (float)products[campaign];
    return (scorer->coarse_step * total + step * scorer->largest_total + unit * (float)size) / 2;
}

/* Every campaign's inverse lift, to within SCREEN_ERROR of itself. */
TARGET static void NAMED(screen)(const Scorer *scorer, size_t row) {
    const int campaigns = scorer->campaigns;
    const float *restrict slopes = scorer->slopes + row, *restrict shifts = scorer->shifts + row;
    const float *restrict caps = scorer->caps + row, *restrict scales = scorer->scales + row;
    const float *restrict floors = scorer->floors + row;
    const float *restrict sums = scorer->sums, *restrict name_logits = scorer->name_logits;
    float *restrict screened = scorer->screened;
    for (int campaign = 0; campaign < campaigns; campaign++) {
        float guess = slopes[campaign] * name_logits[campaign] + shifts[campaign];
        float logit = sums[campaign] + (guess < caps[campaign] ? guess : caps[campaign]);
        /* exp(-logit) as a power of two: the whole part is the float's exponent, and a parabola gives the rest. */
        float power = 127 - 1.442695f * logit;
        power = power > 1 ? power : 1;
        power = power < 250 ? power : 250;
        int32_t whole = (int32_t)power, bits = whole << 23;
        float fraction = power - (float)whole, odds;
        memcpy(&odds, &bits, sizeof odds);
        odds *= 1 + fraction * (0.6602f + 0.3398f * fraction);
        screened[campaign] = odds * scales[campaign] + floors[campaign];
    }
}

/* How many of BLOCK values are at most `limit`. Nearly always none, so whole blocks can be passed over. */
TARGET static inline int NAMED(count_within)(const float *restrict values, float limit) {
    int count = 0;
#pragma GCC unroll 1
    for (int index = 0; index < BLOCK; index++) count += values[index] <= limit;
    return count;
}

/* The campaigns that can be among the `top` once they are scored exactly: those within `slack` times the last of them. */
TARGET static int NAMED(shortlist)(const Scorer *scorer, int top, float slack) {
    const float *screened = scorer->screened;
    float best[MAX_SCREENED_TOP]; /* rising */
    for (int place = 0; place < top; place++) best[place] = INFINITY;
    float limit = INFINITY;
    int count = 0;
    for (int start = 0; start < scorer->campaigns; start += BLOCK) {
        int stop = start + BLOCK < scorer->campaigns ? start + BLOCK : scorer->campaigns;
        if (stop - start == BLOCK && !NAMED(count_within)(screened + start, limit)) continue;
        for (int campaign = start; campaign < stop; campaign++) {
            float value = screened[campaign];
            if (!(value <= limit)) continue;
            scorer->chosen[count++] = campaign;
            if (value >= best[top - 1]) continue;
            int place = top - 1;
            for (; place > 0 && best[place - 1] > value; place--) best[place] = best[place - 1];
            best[place] = value;
            limit = best[top - 1] * slack;
        }
    }
    int kept = 0;
    for (int index = 0; index < count; index++)
        if (screened[scorer->chosen[index]] <= limit) scorer->chosen[kept++] = scorer->chosen[index];
    return kept;
}

static const Loops NAMED(loops) = {NAMED(add_scaled), NAMED(dot), NAMED(coarse_logits), NAMED(screen), NAMED(shortlist)};

#undef NAMED
#undef TARGET
