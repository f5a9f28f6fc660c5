"""Step logs for the report's tests, written without gradclip."""

import json
import math
import random


def line(step, norm, **more):
    finite = math.isfinite(norm)
    record = {"version": 1, "step": step, "grad_norm": norm if finite else None, "limit": 2.0}
    record.update(clipped=finite and norm > 2, skipped=not finite, nonfinite=[])
    return json.dumps({**record, **more}) + "\n"


def write_log(path, norms):
    path.write_text("".join(line(step, norm) for step, norm in enumerate(norms, start=1)))
    return path


def noisy(levels, sigma=0.05, seed=0):
    generator = random.Random(seed)
    return [level * generator.lognormvariate(0, sigma) for level in levels]


def spike_steps(summary):
    return sorted(spike["step"] for spike in summary["spikes"])
