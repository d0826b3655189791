"""The preset schema, and the reading of preset TOML files."""

import difflib
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_PRESET_PATHS = {path.stem: path for path in Path(__file__).parents[1].glob("presets/**/*.toml")}


@dataclass(frozen=True)
class Panel:
    """The arguments of `plot_sweep` for one axes. In a "trials" study, `title` may contain `{data}`."""

    y: str
    x: str = "n_agents"
    where: dict[str, Any] | None = None
    baseline: dict[str, Any] | None = None
    title: str = ""


@dataclass(frozen=True)
class Preset:
    """The specification of one figure and its tables.

    In quick mode, the file's `[quick]` table overrides its top-level keys and is merged into `settings`.

    Attributes:
        name: The file's name without its extension.
        title: The figure's title.
        claim: The paper's finding.
        study: "sweeps" or "heat-maps", which run `markets`; "trials", which runs `trial`; or "collusion".
        markets: Market names from `_markets.toml`.
        settings: Overrides of the markets' settings. A list is a grid axis.
        panels: The panels to draw for each market.
        trial: The dotted name of the function in the `papers` package that performs one run.
        data: The data for `trial`: the name of a dataset, or of a function in `data.synthetic`.
        references: Names of functions in `theorems` to plot beside the trial's results, by legend label.
        published: Grid cells' settings, each with the published value under the key `paper`.
        analysis: The dotted name of a function in `papers` that derives more tables from the trial's runs.
    """

    name: str
    title: str
    claim: str
    study: str
    markets: list[str] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    panels: list[Panel] = field(default_factory=list)
    trial: str = ""
    data: str = ""
    references: dict[str, str] = field(default_factory=dict)
    published: list[dict[str, Any]] = field(default_factory=list)
    analysis: str = ""

    @property
    def data_names(self) -> list[str]:
        """The names of the preset's datasets. The name is "" for a trial that generates its data."""
        return list(dict.fromkeys(map(get_data_name, self.markets))) or [self.data]


def presets() -> dict[str, str]:
    """List the experiments that `reproduce` can run.

    Returns:
        The title of each preset by name, in alphabetical order.

    Example:
        >>> import compete_env as ce
        >>> ce.presets()["figure-1"]
        'Figure 1: specialization by class'
    """
    return {name: _read_toml(name)["title"] for name in sorted(_PRESET_PATHS) if not name.startswith("_")}


def read_preset(name: str, quick: bool = False) -> Preset:
    """Read the preset with exactly this `name`, applying its `[quick]` overrides if `quick` is true."""
    table = _read_toml(name)
    quick_overrides = table.pop("quick")
    if quick:
        settings = table.get("settings", {}) | quick_overrides.get("settings", {})
        table |= quick_overrides | {"settings": settings}
    panels = [Panel(**panel) for panel in table.pop("panels", [])]
    return Preset(name, panels=panels, **table)


def match_preset_names(patterns: Sequence[str]) -> list[str]:
    """Return the names of the presets that match `patterns`, without duplicates.

    Args:
        patterns: Each is "all", or matches the preset of that name and those that extend it after a dash.

    Raises:
        ValueError: If a pattern matches no preset.
    """
    all_names = list(presets())
    matched_names = []
    for pattern in patterns:
        matches = [name for name in all_names if pattern in ("all", name) or name.startswith(f"{pattern}-")]
        if not matches:
            suggestions = difflib.get_close_matches(str(pattern), all_names, n=1, cutoff=0.8)
            if suggestions:
                hint = f"did you mean {suggestions[0]!r}?"
            else:
                hint = f"expected all, or any of {', '.join(all_names)}"
            raise ValueError(f"unknown preset {pattern!r}: {hint}")
        matched_names += matches
    return list(dict.fromkeys(matched_names))


def get_data_name(market: str) -> str:
    """Return the dataset part of `market`, a name of the form "data.learner"."""
    return market.partition(".")[0]


def read_market_settings(market: str) -> dict[str, Any]:
    """Return the `agent`, `n_agents`, `rounds`, `replicates` and rules of `market` in `_markets.toml`."""
    data, learner = market.split(".")
    table = _read_toml("_markets")[data]
    return {key: value for key, value in table.items() if not isinstance(value, dict)} | table[learner]


def _read_toml(name: str) -> dict[str, Any]:
    return tomllib.loads(_PRESET_PATHS[name].read_text(encoding="utf-8"))
