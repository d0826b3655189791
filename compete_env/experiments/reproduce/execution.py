"""The `reproduce` entry point: selects presets, loads their data, runs them and saves their reports."""

from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from compete_env._core.checks import check_int, check_option
from compete_env.data.arrays import to_list
from compete_env.data.download import DataDir
from compete_env.experiments.reproduce.heat_maps import run_heat_maps
from compete_env.experiments.reproduce.papers.collusion_report import run_collusion
from compete_env.experiments.reproduce.preset import Preset, match_preset_names, presets, read_preset
from compete_env.experiments.reproduce.report import PICTURE_FORMATS, Report
from compete_env.experiments.reproduce.sweeps import run_sweeps
from compete_env.experiments.reproduce.trial_grids import run_trials
from compete_env.experiments.reproduce.workspace import Workspace, load_data
from compete_env.experiments.workers.pool import open_workers

_STUDY_RUNNERS = {
    "sweeps": run_sweeps,
    "heat-maps": run_heat_maps,
    "trials": run_trials,
    "collusion": run_collusion,
}


def reproduce(
    names: str | Iterable[str],
    *,
    quick: bool = False,
    out: str | PathLike[str] = "figures",
    only: str | Iterable[str] = (),
    skip: str | Iterable[str] = (),
    data_dir: DataDir = None,
    postures: str | PathLike[str] | None = None,
    picture_format: str = "png",
    seed: int = 0,
    n_jobs: int = -1,
    cluster: Any = None,
    progress: bool = True,
    trust_saved: bool = False,
    on_report: Callable[[Report], object] | None = None,
) -> dict[str, Report]:
    """Run experiments from published papers, and save each one's figure and tables.

    A preset writes its figure as `NAME.png`, its plotted points as `NAME.csv`, and its runs as
    `NAME-runs.csv`. All data is loaded first, so a missing file raises an error before any run starts.

    Args:
        names: One or more of the names that `presets` lists, or "all". A name also selects the presets that
            extend it after a hyphen, so "figure", "theorem" and "theorem-4.3" each select several.
        quick: Whether to run smaller grids, with digits in place of the data sets that need a download. The
            output goes to `out/quick`, and does not reproduce the papers' figures.
        out: The output directory. Runs are saved in `out/runs`, so presets share them, and a repeated call
            resumes.
        only: The names of the data sets to use, such as "adult". By default all are used.
        skip: The names of the data sets to exclude. A preset with no remaining data set is not run.
        data_dir: The directory of the named data sets' files, as for `load`.
        postures: A file to use instead of the published Postures data set, such as a subset of it. The titles
            then give its size, and the number of rounds is reduced to what its rows allow.
        picture_format: The figures' file format: "png", "svg" or "pdf".
        seed: The root seed. Each seed has its own saved runs, but replaces the figures and tables in `out`.
        n_jobs: The number of worker processes. -1 is one for each core, and 1 is the calling process.
        cluster: A Dask scheduler address, cluster or `Client` to use instead of local processes.
        progress: Whether to show a progress bar in a terminal or a notebook.
        trust_saved: Whether to reuse the runs in `out` without checking them, as for `study`.
        on_report: A function that is called with each report as soon as it is saved.

    Returns:
        A `Report` for each preset that ran, by name. A report has the Matplotlib `figure`, the table
        `summary` of plotted points, the table of `runs`, the `tables` that the command prints, the `paths` of
        the saved files, and the `preset`, whose `claim` is the paper's finding.

    Raises:
        ValueError: If a preset or data set is unknown, `only` and `skip` exclude every data set, a run fails,
            or the saved runs fail their check.
        OSError: If a data set cannot be read or downloaded.

    Example:
        >>> import compete_env as ce
        >>> reports = ce.reproduce("theorem-4.3-ii", quick=True, n_jobs=1)
        >>> [path.name for path in reports["theorem-4.3-ii"].paths]
        ['theorem-4.3-ii.png', 'theorem-4.3-ii.csv', 'theorem-4.3-ii-runs.csv']
    """
    check_option("picture_format", picture_format, PICTURE_FORMATS)
    check_option("quick", quick, (False, True))
    seed = check_int("seed", seed)
    output_directory = Path(out, "quick" if quick else "").expanduser()
    selected_presets = [read_preset(name, quick) for name in match_preset_names(to_list(names))]
    data_names = _select_data_names(selected_presets, to_list(only), to_list(skip))
    data = {name: load_data(name, data_dir, postures) for name in data_names}
    reports = {}
    with open_workers(n_jobs, cluster) as workers:
        options = {"n_jobs": n_jobs, "cluster": workers, "progress": progress, "trust_saved": trust_saved}
        workspace = Workspace(output_directory, seed, data, options)
        for preset in selected_presets:
            if data.keys().isdisjoint(preset.data_names):
                continue
            report = _STUDY_RUNNERS[preset.study](preset, workspace)
            reports[preset.name] = report
            report.figure.suptitle(f"{preset.title}, quick" if quick else preset.title, wrap=True)
            report.save(output_directory, picture_format)
            if on_report:
                on_report(report)
    return reports


def _select_data_names(selected_presets: list[Preset], only: list[str], skip: list[str]) -> list[str]:
    """Return the names of the datasets of `selected_presets` that pass the filters `only` and `skip`."""
    if not selected_presets:
        raise ValueError(f"no preset name was given: expected all, or any of {', '.join(presets())}")
    all_presets = [read_preset(name, quick) for name in presets() for quick in (False, True)]
    known_names = sorted({name for preset in all_presets for name in preset.data_names if name})
    for name in (*only, *skip):
        check_option("a data set in only or skip", name, known_names)
    used_names = list(dict.fromkeys(name for preset in selected_presets for name in preset.data_names))
    selected_names = [name for name in used_names if name not in skip and (name in only or not only)]
    if not selected_names:
        used_text = ", ".join(filter(None, used_names)) or "no data set"
        raise ValueError(f"only={only} and skip={skip} leave nothing to run: these presets use {used_text}")
    return selected_names
