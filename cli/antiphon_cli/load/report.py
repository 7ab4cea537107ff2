"""Trials as a table and as a plot."""

from pathlib import Path

from antiphon.atomic_files import atomic_file
from antiphon.errors import InvalidInput
from antiphon.extras import import_extra
from antiphon_cli.load.trials import Trial, capacity

HEADING = "callers  refused  within ms  first ms  p50 ms  p99 ms  late frames  drift ms  real time"
_PLOT_TYPES = (".png", ".svg", ".pdf")


def table_row(trial: Trial) -> str:
    late = f"{trial.late_frames}/{trial.frames}"
    return (
        f"{trial.callers:7} {trial.refused:8} {trial.refusal_ms:10.0f} {trial.first_ms:9.0f} "
        f"{trial.p50_ms:7.1f} {trial.p99_ms:7.1f} {late:>12} {trial.drift_ms:9.1f} "
        f"{'yes' if trial.real_time else 'no':>10}"
    )


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in _PLOT_TYPES or not path.parent.is_dir():
        raise InvalidInput(
            f"the plot must be a {' or '.join(_PLOT_TYPES)} file, in a folder that exists"
        )
    import_extra("matplotlib", "--plot")


def draw_plot(path: Path, title: str, trials: list[Trial], deadline_ms: float) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter

    trials = sorted(trials, key=lambda trial: trial.callers)
    callers, figure = [trial.callers for trial in trials], Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(callers, [trial.p50_ms for trial in trials], "o-", label="median")
    axes.plot(callers, [trial.p99_ms for trial in trials], "s-", label="99th percentile")
    axes.axhline(deadline_ms, color="grey", linestyle="--", label="late")
    if most := capacity(trials):
        axes.axvline(most, color="green", linestyle=":", label=f"{most} in real time")
    axes.set(xlabel="callers", ylabel="frame latency (ms)", yscale="log")
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.legend()
    with atomic_file(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())
