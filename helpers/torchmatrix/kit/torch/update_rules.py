"""Each of torch's optimizers as the formula in its documentation, on one number in Python's own doubles."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

State = dict[str, float]
Rule = Callable[..., float]  # from the weight, its gradient, the step's number and the state, to the new weight


def follow(name: str, weight: float, gradient: Callable[[float, int], float], steps: int, **options: Any) -> float:
    state: State = defaultdict(float)
    sign = -1 if options.pop("maximize", False) else 1
    decay = options.pop("weight_decay", 0.01 if name == "AdamW" else 0)
    decoupled = options.pop("decoupled_weight_decay", name == "AdamW")
    for step in range(1, steps + 1):
        slope = sign * gradient(weight, step) + (0 if decoupled else decay * weight)
        weight *= 1 - options["lr"] * decay if decoupled else 1
        weight = RULES[name](weight, slope, step, state, **options)
    return weight


def _mean(state: State, name: str, value: float, keep: float) -> float:
    state[name] = keep * state[name] + (1 - keep) * value
    return state[name]


def _sgd(
    w: float, g: float, t: int, s: State, lr: float, momentum: float = 0, dampening: float = 0, nesterov: bool = False
) -> float:
    s["speed"] = momentum * s["speed"] + (g if t == 1 else (1 - dampening) * g)
    return w - lr * (g + momentum * s["speed"] if nesterov else s["speed"])


def _adam(
    w: float,
    g: float,
    t: int,
    s: State,
    lr: float,
    betas: Sequence[float] = (0.9, 0.999),
    eps: float = 1e-8,
    amsgrad: bool = False,
) -> float:
    first, second = _mean(s, "first", g, betas[0]), _mean(s, "second", g * g, betas[1])
    s["most"] = max(s["most"], second)
    return w - lr * first / (1 - betas[0] ** t) / (
        math.sqrt(s["most" if amsgrad else "second"] / (1 - betas[1] ** t)) + eps
    )


def _adamax(
    w: float, g: float, t: int, s: State, lr: float, betas: Sequence[float] = (0.9, 0.999), eps: float = 1e-8
) -> float:
    s["most"] = max(betas[1] * s["most"], abs(g) + eps)
    return w - lr * _mean(s, "first", g, betas[0]) / (1 - betas[0] ** t) / s["most"]


def _nadam(
    w: float,
    g: float,
    t: int,
    s: State,
    lr: float,
    momentum_decay: float = 4e-3,
    betas: Sequence[float] = (0.9, 0.999),
    eps: float = 1e-8,
) -> float:
    now, then = (betas[0] * (1 - 0.5 * 0.96 ** (step * momentum_decay)) for step in (t, t + 1))
    s["product"] = s.get("product", 1) * now
    first = then * _mean(s, "first", g, betas[0]) / (1 - s["product"] * then) + (1 - now) * g / (1 - s["product"])
    return float(w - lr * first / (math.sqrt(_mean(s, "second", g * g, betas[1]) / (1 - betas[1] ** t)) + eps))


def _radam(
    w: float, g: float, t: int, s: State, lr: float, betas: Sequence[float] = (0.9, 0.999), eps: float = 1e-8
) -> float:
    first, second = _mean(s, "first", g, betas[0]) / (1 - betas[0] ** t), _mean(s, "second", g * g, betas[1])
    limit = 2 / (1 - betas[1]) - 1
    if (length := limit - 2 * t * betas[1] ** t / (1 - betas[1] ** t)) <= 5:
        return w - lr * first
    rectified = math.sqrt((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length))
    return w - lr * first * rectified * math.sqrt(1 - betas[1] ** t) / (math.sqrt(second) + eps)


def _adagrad(
    w: float,
    g: float,
    t: int,
    s: State,
    lr: float,
    lr_decay: float = 0,
    initial_accumulator_value: float = 0,
    eps: float = 1e-10,
) -> float:
    s["sum"] += g * g
    return w - lr / (1 + (t - 1) * lr_decay) * g / (math.sqrt(initial_accumulator_value + s["sum"]) + eps)


def _adadelta(w: float, g: float, t: int, s: State, lr: float, rho: float = 0.9, eps: float = 1e-6) -> float:
    change = g * math.sqrt((s["moved"] + eps) / (_mean(s, "second", g * g, rho) + eps))
    _mean(s, "moved", change * change, rho)
    return w - lr * change


def _rmsprop(
    w: float,
    g: float,
    t: int,
    s: State,
    lr: float,
    alpha: float = 0.99,
    momentum: float = 0,
    centered: bool = False,
    eps: float = 1e-8,
) -> float:
    spread = _mean(s, "second", g * g, alpha) - (_mean(s, "first", g, alpha) ** 2 if centered else 0)
    s["speed"] = momentum * s["speed"] + g / (math.sqrt(spread) + eps)
    return w - lr * s["speed"]


def _rprop(
    w: float,
    g: float,
    t: int,
    s: State,
    lr: float,
    etas: Sequence[float] = (0.5, 1.2),
    step_sizes: Sequence[float] = (1e-6, 50),
) -> float:
    turn = g * s["last"]
    s["size"] = min(
        step_sizes[1], max(step_sizes[0], s.get("size", lr) * (etas[1] if turn > 0 else etas[0] if turn < 0 else 1))
    )
    s["last"] = 0 if turn < 0 else g
    return w - math.copysign(s["size"], g) * bool(s["last"])


def _asgd(w: float, g: float, t: int, s: State, lr: float, lambd: float = 1e-4, alpha: float = 0.75) -> float:
    rate = lr / (1 + lambd * lr * (t - 1)) ** alpha
    return float(w * (1 - lambd * rate) - rate * g)


RULES: dict[str, Rule] = {
    "SGD": _sgd,
    "Adam": _adam,
    "AdamW": _adam,
    "Adamax": _adamax,
    "NAdam": _nadam,
    "RAdam": _radam,
    "Adagrad": _adagrad,
    "Adadelta": _adadelta,
    "RMSprop": _rmsprop,
    "Rprop": _rprop,
    "ASGD": _asgd,
}
