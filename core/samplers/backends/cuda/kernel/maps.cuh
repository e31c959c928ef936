// The primitives that change every logit and preserve their order.
#pragma once
#include "statistics.cuh"
#include "writing.cuh"

INLINE Stage divide_by(Stage stage, double temperature) {
    stage.scale = clamp<double>(stage.scale / temperature, TINY, HIGHEST);
    return stage;
}

CALLED Stage scale_by_entropy(Stage stage, const Step& step, Sums sums) {
    int count = count_live(stage);
    if (count == 1) return stage;
    float evenness = clamp(sums.entropy() / logf(count), 0.f, 1.f);
    double temperature = step.low + (step.high - step.low) * powf(evenness, step.exponent);
    if (temperature < GREEDY_BELOW) return from_value(stage, stage.top);
    return divide_by(stage, temperature);
}

CALLED void write_bent(Stage stage, const Step& step) {
    Logits logits(stage);
    float top = logits(stage.top), square = saturate(step.square), cube = saturate(step.cube);
    write_stage(stage, float_array(), [&](float value, int) {
        float logit = logits(value), gap = fminf(top - logit, HIGHEST);
        return logit > -INF ? top - fminf(gap * cube + square, HIGHEST) * gap * gap : logit;
    });
}
