"""The geometry of the charts. It is in percent, so a chart fits any width and its text keeps its size."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from queuety.features.summaries.history import Series
from queuety.features.summaries.sql.minute_sums import Sums
from queuety.web.formatting import counted, duration, number

_TICKS = 4
_LABEL_MINUTES = (15, 120, 360, 2880)
_WAIT_UNITS = (("hours", 3_600_000), ("minutes", 60_000), ("seconds", 1000))


@dataclass(frozen=True, slots=True)
class Layer:
    name: str
    tone: str


@dataclass(frozen=True, slots=True)
class Column:
    x: float
    bars: list[tuple[str, float]]  # the tone and the top of each, from the back
    caption: str


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    unit: str
    summary: str
    layers: Sequence[Layer]
    columns: list[Column]
    width: float  # of a column
    levels: list[tuple[float, str]]
    times: list[tuple[float, str]]


def of_attempts(series: Series) -> list[Chart]:
    return [_throughput(series), _wait(series), _failures(series)]


def _throughput(series: Series) -> Chart:
    minutes = series.step / timedelta(minutes=1)
    return _chart(
        series,
        ("Throughput", "jobs a minute", f"{counted(series.total.completed, 'job')} completed"),
        [Layer("completed", "good")],
        lambda sums: [sums.completed / minutes],
        lambda sums: f"{number(sums.completed)} completed",
    )


def _wait(series: Series) -> Chart:
    total = series.total
    unit, ms = next(
        (each for each in _WAIT_UNITS if total.longest_wait_ms >= 2 * each[1]), ("milliseconds", 1)
    )

    def words(sums: Sums) -> str:
        mean, longest = duration(_mean_wait_ms(sums) / 1000), duration(sums.longest_wait_ms / 1000)
        return f"mean {mean}, longest {longest}" if sums.waits else "no job has waited"

    return _chart(
        series,
        ("Wait before a start", unit, words(total).capitalize()),
        [Layer("longest", "faint"), Layer("mean", "busy")],
        lambda sums: [sums.longest_wait_ms / ms, _mean_wait_ms(sums) / ms],
        words,
    )


def _failures(series: Series) -> Chart:
    minutes = series.step / timedelta(minutes=1)

    def words(sums: Sums) -> str:
        return f"{number(sums.failed)} to be retried, {number(sums.buried)} buried"

    return _chart(
        series,
        ("Failures", "attempts a minute", words(series.total)),
        [Layer("to be retried", "warn"), Layer("buried", "bad")],
        lambda sums: [(sums.failed + sums.buried) / minutes, sums.buried / minutes],
        words,
    )


def _mean_wait_ms(sums: Sums) -> float:
    return sums.wait_ms / sums.waits if sums.waits else 0


def _chart(
    series: Series,
    heading: tuple[str, str, str],
    layers: Sequence[Layer],
    heights: Callable[[Sums], list[float]],
    words: Callable[[Sums], str],
) -> Chart:
    values = list(map(heights, series.sums))
    step = round_step(max(map(max, values)) / _TICKS)
    width, top = 100 / len(values), step * _TICKS
    columns = [
        Column(
            round(n * width, 2),
            # Even one failure among thousands must show.
            [
                (layer.tone, min(round(100 - 100 * value / top, 1), 99))
                for layer, value in zip(layers, column, strict=True)
                if value
            ],
            f"{series.start + n * series.step:%b %d %H:%M} UTC: {words(series.sums[n])}",
        )
        for n, column in enumerate(values)
        if any(column)
    ]
    levels = [(100 - 100 * n / _TICKS, _short(n * step)) for n in range(_TICKS + 1)]
    return Chart(*heading, layers, columns, round(width * 0.8, 2), levels, list(_times(series)))


def round_step(least: float) -> float:
    """The smallest of 1, 2, 5, 10 and so on, or of their tenths, that is no less."""
    power = 10.0 ** math.floor(math.log10(least or 1))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)


def _short(value: float) -> str:
    unit, size = ("M", 1e6) if value >= 1e6 else ("k", 1e3) if value >= 1e3 else ("", 1)
    return f"{value / size:g}{unit}"


def _times(series: Series) -> Iterator[tuple[float, str]]:
    length = series.step * len(series.sums)
    every = next(
        step for minutes in _LABEL_MINUTES if length / (step := timedelta(minutes=minutes)) <= _TICKS
    )
    midnight = series.start.replace(hour=0, minute=0)
    moment = midnight + math.ceil((series.start - midnight) / every) * every
    while moment < series.start + length:
        yield (
            round(100 * ((moment - series.start) / length), 2),
            f"{moment:{'%b %d' if every.days else '%H:%M'}}",
        )
        moment += every
