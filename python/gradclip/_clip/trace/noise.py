"""The gradient noise scale: McCandlish et al., arXiv 1812.06162, appendix A."""

_DECAY = 0.99


class NoiseScale:
    """The variance of a micro-batch's gradient over the square of its mean. Each step gives an
    unbiased estimate of both, and only their averages over steps make a steady ratio."""

    def __init__(self) -> None:
        self._variance = self._signal = 0.0

    def add(self, count: float, sum_of_squares: float, square_of_sum: float) -> None:
        """Of one step's `count` micro-batches, on all ranks."""
        variance = (sum_of_squares - square_of_sum / count) / (count - 1)
        signal = (square_of_sum - sum_of_squares) / (count * (count - 1))
        self._variance = _DECAY * self._variance + variance
        self._signal = _DECAY * self._signal + signal

    def value(self) -> float | None:
        """In micro-batches. None while the mean cannot be told from zero."""
        return max(self._variance, 0) / self._signal if self._signal > 0 else None
