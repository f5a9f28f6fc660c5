"""Each paper's formula in plain float64, over a list of gradients that it clips in place."""

import math
import statistics

import torch


def norm_of(grads):
    return math.sqrt(sum(grad.double().square().sum().item() for grad in grads))


def clip_to(grads, limit, eps=1e-6):
    factor = min(1, limit / (norm_of(grads) + eps))
    for grad in grads:
        grad.mul_(factor)


def zclip(warmup, cap):
    seen, moments = [], []

    def rule(grads, weights):
        norm = norm_of(grads)
        seen.append(norm)
        if len(seen) <= warmup:
            moments[:] = statistics.fmean(seen), statistics.pvariance(seen)
            return clip_to(grads, cap)
        mean, variance = moments
        z = (norm - mean) / (variance**0.5 + 1e-6)
        kept = mean + 2.5**2 * variance**0.5 / z if z > 2.5 else norm
        mean = 0.97 * mean + 0.03 * kept
        moments[:] = mean, 0.97 * variance + 0.03 * (kept - mean) ** 2
        return clip_to(grads, min(kept, cap) if z > 2.5 else cap)

    return rule


def autoclip(history):
    seen = []

    def rule(grads, weights):
        seen.append(norm_of(grads))
        clip_to(grads, torch.tensor(seen[-history:], dtype=torch.float64).quantile(0.1).item())

    return rule


def agc(ratio):
    def rule(grads, weights):
        for grad, weight in zip(grads, weights, strict=True):
            for g, w in zip(grad, weight, strict=True) if grad.dim() > 1 else [(grad, weight)]:
                if norm_of([g]) > 0:
                    clip_to([g], ratio * max(norm_of([w]), 1e-3), eps=0)

    return rule


def adagc(warmup):
    """With gradclip's one difference, for a tensor that is cut by 30% on average."""
    averages, cuts, steps = {}, {}, []

    def rule(grads, weights):
        steps.append(None)
        if len(steps) <= warmup:
            clip_to(grads, 1, eps=0)
        for i, grad in enumerate(grads):
            if len(steps) <= warmup:
                averages[i] = min(averages.get(i, math.inf), norm_of([grad]))
            else:
                before = norm_of([grad])
                clip_to([grad], 1.05 * averages[i], eps=0)
                cuts[i] = 0.95 * cuts.get(i, 0) + 0.05 * (1 - norm_of([grad]) / before)
                lesson = min(before, 16 * averages[i]) if cuts[i] > 0.3 else norm_of([grad])
                averages[i] = 0.98 * averages[i] + 0.02 * lesson

    return rule


def chain(*rules):
    return lambda grads, weights: [rule(grads, weights) for rule in rules]


def value(limit):
    return lambda grads, weights: [torch.clamp_(grad, -limit, limit) for grad in grads]


def norm(limit):
    return lambda grads, weights: clip_to(grads, limit)


def pairs():
    """Each of gradclip's rules, and a fresh statement of its formula."""
    from gradclip import AGC, AdaGC, AutoClip, Norm, Value, ZClip

    return {
        "zclip": (ZClip(warmup_steps=3, max_norm=math.inf), zclip(3, math.inf)),
        "zclip capped": (ZClip(), zclip(25, 1)),
        "autoclip": (AutoClip(history=7), autoclip(7)),
        "agc": (AGC(0.02), agc(0.02)),
        "adagc": (AdaGC(warmup_steps=2), adagc(2)),
        "value, norm": ([Value(0.01), Norm(0.1)], chain(value(0.01), norm(0.1))),
        "norm, agc, value": (
            [Norm(0.3), AGC(0.02), Value(0.01)],
            chain(norm(0.3), agc(0.02), value(0.01)),
        ),
        "function": (lambda seen: seen / 2, lambda grads, _: clip_to(grads, norm_of(grads) / 2)),
    }
