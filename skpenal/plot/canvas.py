"""What every display does with its axes: making them, and writing users' names on them."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from skpenal._solver.arrays import Floats

#: Text properties under which a name is never read as mathematics or TeX.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
#: A line of reference, such as zero or a threshold.
GUIDE: dict[str, Any] = {"color": "0.35", "linestyle": "--", "linewidth": 1, "zorder": 1}
#: The colour of whatever is shown only as background.
FAINT = "0.72"
#: A longer name would leave the plot no room.
MAX_CHARACTERS = 48


class Display:
    """The base of the displays."""

    def _open(self, ax: Axes | None, height: float = 4.4, names: Iterable[str] = ()) -> Axes:
        """Return the user's axes, or a new figure's with room for `names` beside them."""
        if ax is None:
            width = 6 + 0.08 * max(map(len, names), default=5)
            _, ax = plt.subplots(figsize=(width, height), layout="constrained")
        elif not isinstance(ax, Axes):
            raise TypeError(f"ax must be one matplotlib Axes; got {type(ax).__name__}.")
        self.ax_, self.figure_ = ax, ax.figure
        return ax


def shorten(names: Iterable[object]) -> list[str]:
    """Return names as text, without the middle of any that is too long."""
    half = MAX_CHARACTERS // 2
    texts = map(str, names)
    return [t if len(t) <= MAX_CHARACTERS else f"{t[: half - 1]}…{t[-half:]}" for t in texts]


def line_style(style: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    """Return `defaults` overridden by the user's properties, under any of their aliases."""
    return defaults | normalize_kwargs(style, Line2D)


def add_legend(ax: Axes, handles: Sequence[Any], names: Iterable[object], **options: Any) -> None:
    """Draw a legend that shows names as typed."""
    # matplotlib takes a leading underscore as a request to leave the entry out.
    legend = ax.legend(handles, ["-"] * len(handles), fontsize="small", **options)
    legend.get_title().set(**LITERAL)
    for text, name in zip(legend.get_texts(), shorten(names), strict=True):
        text.set(text=name, **LITERAL)


def add_note(ax: Axes, note: str) -> None:
    """Say what the picture leaves out, in a corner that keeps the title free."""
    ax.set_title(note, loc="right", fontsize="small", color="0.35")


def set_log_axis(ax: Axes, ratio: float) -> None:
    """Make the horizontal axis logarithmic, for values whose ends differ by the factor `ratio`."""
    ax.set_xscale("log")
    # The default labels of a short logarithmic axis read like 6 x 10^-1, and run into each other.
    if ratio < 300:
        even = MaxNLocator(6, steps=[1, 2, 2.5, 5, 10])  # steps that put a tick on 1
        rounded = LogLocator(subs=(1, 2, 5) if ratio < 30 else (1, 3))  # at most five ticks
        ax.xaxis.set_major_locator(even if ratio < 5 else rounded)
        ax.xaxis.set_major_formatter("{x:.8g}")
        ax.xaxis.set_minor_locator(NullLocator())


def set_alpha_axis(ax: Axes, alphas: Floats) -> None:
    """Make the horizontal axis logarithmic in alpha, from the empty model to the full one."""
    if alphas.min() > 0:
        set_log_axis(ax, alphas.max() / alphas.min())
    else:
        ax.set_xscale("symlog", linthresh=alphas[alphas > 0].min(initial=1), linscale=0.3)
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("alpha")
