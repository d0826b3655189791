"""Options that several commands share."""

import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, make_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from compete_env._core.checks import MAX_AGENTS, check_int
from compete_env.agents.protocols import format_seat_name
from compete_env.cli.output import print_text
from compete_env.data import Dataset, DataWarning, Phases, Preferences, load
from compete_env.experiments.specs import TFIDF_SPEC, create_tfidf_model, parse_agent, parse_value
from compete_env.experiments.workers.pool import open_workers
from compete_env.market.rules import PredictionRules, RecommendationRules

NO_DEFAULT_HINT = tyro.conf.arg(help_behavior_hint="")
# An option whose default, None or (), means "omitted". The help would print it as "(default: None)".
type NoDefaultHint[T] = Annotated[T, NO_DEFAULT_HINT]
_IMAGE_EXTENSIONS = (".png", ".svg", ".pdf", ".eps", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")
_COLUMN_LIST_OPTIONS = ("drop", "keep", "categorical", "groups")
_TABLE_OPTIONS = (
    "target",
    "text",
    *_COLUMN_LIST_OPTIONS,
    "split_by",
    "task",
    "ordered",
    "day_first",
    "data_dir",
)


@dataclass
class DataOptions:
    """The source of the users' data."""

    data: str = "digits"
    """A file's path, or a name: digits, blobs, adult, fashion-mnist, postures, movielens-100k, low-rank."""
    target: NoDefaultHint[str | None] = None
    """The column to predict. An unquoted integer is a zero-based index in a file without a header."""
    text: NoDefaultHint[str | None] = None
    """A column of text to pass to the agents as their only input, without encoding it."""
    drop: NoDefaultHint[tuple[str, ...]] = ()
    """Columns to exclude from the features."""
    keep: NoDefaultHint[tuple[str, ...]] = ()
    """Columns to keep as features even if they are detected as IDs or copies of the target."""
    categorical: NoDefaultHint[tuple[str, ...]] = ()
    """Columns to treat as categorical even if they are numeric."""
    missing: tuple[str, ...] = ("auto",)
    """Codes for missing values, in all columns (`-999 unknown`) or by column (`glucose=0`), or `none`."""
    groups: NoDefaultHint[tuple[str, ...]] = ()
    """Columns by which to group the reported metrics."""
    split_by: str = "auto"
    """A column, such as a user ID, whose rows with equal values are held out together.

    `auto` detects an ID column with repeated values, and `none` splits by row."""
    task: NoDefaultHint[Literal["classification", "regression", "generation"] | None] = None
    """The task type. Required only if it cannot be inferred from the target, and for generation."""
    ordered: bool = False
    """Users arrive in row order, without shuffling."""
    decimal: NoDefaultHint[Literal[".", ","] | None] = None
    """The decimal separator, for files in which 1,234 is ambiguous."""
    day_first: NoDefaultHint[tyro.conf.FlagConversionOff[bool | None]] = None
    """Whether the day comes first in ambiguous dates, so that 01/02/2024 is in February."""
    format: NoDefaultHint[Literal["csv", "tsv", "jsonl", "arff", "libsvm", "parquet", "excel"] | None] = None
    """The file's format. By default its suffix or its content determines it."""
    separator: NoDefaultHint[str | None] = None
    r"""The separator between the cells of delimited text, with \t for a tab. By default it is detected."""
    sheet: NoDefaultHint[str | None] = None
    """The workbook's sheet: a name, or a zero-based index."""
    matrix: bool = False
    """Read the file as a user-by-item matrix of click probabilities, and run the recommender market."""
    ratings: NoDefaultHint[tuple[str, str, str] | None] = None
    """The file's user, item and rating columns, with which to run the recommender market."""
    phases: NoDefaultHint[tuple[str, ...]] = ()
    """Draw the users of successive phases from different groups, as GROUPING=GROUP,GROUP:ROUNDS.

    For example, `sex=Male:500 sex=Female:500`."""
    data_dir: NoDefaultHint[Path | None] = None
    """The directory that contains a named dataset's files."""

    def get_default_grouping(self, data: Dataset | Preferences) -> str | None:
        """Return the grouping of `data` that the first value of `--groups` names, or None without it."""
        names = list(getattr(data, "groups", ())) if self.groups else []
        return next((name for name in names if name == self.groups[0]), next(iter(names), None))

    def load(self, summarize: bool) -> Dataset | Preferences:
        """Load the dataset or preference matrix.

        Args:
            summarize: Whether to print the data's summary. It lists what was dropped, so it replaces the
                `DataWarning`.
        """
        with warnings.catch_warnings():
            if summarize:
                warnings.simplefilter("ignore", DataWarning)
            data = self._read_source()
        if summarize:
            print_text(data.summary() + "\n")
        return data

    def _read_source(self) -> Dataset | Preferences:
        """Validate the combination of options, and call the matching loader."""
        missing = _parse_missing_codes(self.missing)
        file_options: dict[str, Any] = {
            "decimal": self.decimal,
            "format": self.format,
            "separator": self.separator and self.separator.replace(r"\t", "\t"),
            "sheet": self.sheet and _parse_column(self.sheet),
        }
        if not (self.matrix or self.ratings or self.data == "low-rank"):
            options = {name: getattr(self, name) for name in _TABLE_OPTIONS}
            options |= {
                name: [_parse_column(text) for text in options[name]] for name in _COLUMN_LIST_OPTIONS
            }
            options["target"] = self.target and _parse_column(self.target)
            options["text"] = self.text and _parse_column(self.text)
            options["split_by"] = None if self.split_by == "none" else _parse_column(self.split_by)
            data = load(self.data, missing=missing, **options, **file_options)
            return Phases([_parse_phase(data, text) for text in self.phases]) if self.phases else data
        for name in (*_TABLE_OPTIONS, "phases"):
            if getattr(self, name) != getattr(DataOptions, name):
                raise ValueError(f"--{name.replace('_', '-')} does not apply to the recommender market")
        if self.matrix and self.ratings:
            raise ValueError("--matrix and --ratings are mutually exclusive, got both")
        if self.ratings:
            user, item, rating = map(_parse_column, self.ratings)
            return Preferences.from_ratings(
                self.data, user=user, item=item, rating=rating, missing=missing, **file_options
            )
        if missing != "auto":
            raise ValueError(
                f"--missing requires a table or --ratings, got --missing {' '.join(self.missing)}"
            )
        return Preferences.read(self.data, **file_options) if self.matrix else Preferences.low_rank()


def _parse_phase(data: Dataset | Preferences, text: str) -> tuple[Dataset, int]:
    """Parse `text`, one value of `--phases`, into a subset of `data` and its number of rounds."""
    if not isinstance(data, Dataset):
        raise ValueError("--phases does not apply to the recommender market")
    match = re.fullmatch(r"(.+?)=(.+):(\d+)", text)
    if not match:
        raise ValueError(f"--phases must be GROUPING=GROUP,GROUP:ROUNDS, such as class=0,1:500, got {text!r}")
    grouping, groups, rounds = match.groups()
    return data.where(grouping, groups.split(",")), int(rounds)


def _parse_missing_codes(texts: tuple[str, ...]) -> Any:
    """Convert `texts`, the values of `--missing`, to the `missing` argument of `load`."""
    if texts == ("auto",):
        return "auto"
    pairs = [text.rpartition("=") for text in texts]
    if not any(column for column, _, _ in pairs):
        return [text for text in texts if text != "none"]
    if not all(column for column, _, _ in pairs):
        raise ValueError(
            f"--missing values must be either all CODE or all COLUMN=CODE, got {' '.join(texts)}"
        )
    codes: dict[str | int, list[str]] = defaultdict(list)
    for column, _, code in pairs:
        codes[_parse_column(column)] += [] if code == "none" else [code]
    return codes


def _parse_column(text: str) -> str | int:
    """Return `text` as a column index if it is an unquoted integer, and as a column name otherwise."""
    if text.isdecimal():
        return int(text)
    is_quoted_integer = text[1:-1].isdecimal() and text[0] in "'\""
    return text[1:-1] if is_quoted_integer else text


@dataclass
class StudyOptions:
    """Execution and storage of the runs."""

    seed: NoDefaultHint[int | None] = None
    """The root seed, from which each replicate's seed is derived. Default: 0."""
    out: NoDefaultHint[Path | None] = None
    """The directory in which to save the runs. Repeat the command to resume. By default nothing is saved."""
    n_jobs: NoDefaultHint[int | None] = None
    """The number of worker processes. Default: one for each core."""
    cluster: Annotated[str | None, tyro.conf.arg(metavar="ADDRESS"), NO_DEFAULT_HINT] = None
    """The address of a Dask scheduler to use instead of local processes."""
    trust_saved: bool = False
    """Reuse saved runs without verifying them by replay, even if the code has changed."""

    @contextmanager
    def start_workers(self) -> Iterator[dict[str, Any]]:
        """Start the worker pool, and yield these options as keyword arguments of `study`.

        The workers start in the background while the caller loads its data.
        """
        working_directory = str(Path.cwd())
        if working_directory not in sys.path:  # makes `module:Name` importable, also in the workers
            sys.path.append(working_directory)
        with open_workers(-1 if self.n_jobs is None else self.n_jobs, self.cluster) as workers:
            workers.start()
            yield {
                "seed": self.seed or 0,
                "out": self.out,
                "cluster": workers,
                "trust_saved": self.trust_saved,
            }


def check_figure_path(option: str, path: Path | None) -> None:
    """Check that `path`, the value of `option`, has an image extension.

    Matplotlib would append an extension otherwise, and so write to a different file.

    Raises:
        ValueError: If the extension is missing or unsupported.
    """
    if path and path.suffix.lower() not in _IMAGE_EXTENSIONS:
        raise ValueError(f"{option} must end in one of {', '.join(_IMAGE_EXTENSIONS)}, got {path.name!r}")


def split_name(text: str) -> tuple[str, str]:
    """Split `text` of the form `[name=]agent` into the name, which may be empty, and the agent spec."""
    name, _, agent = text.partition("=")
    return (name, agent) if agent and "(" not in name else ("", text)


def parse_seats(
    specs: tuple[str, ...], count: int | None, option: str, parse_spec: Callable[[str], Any]
) -> dict[str, Any]:
    """Return the agents or firms by seat name.

    Args:
        specs: The values of `--OPTION`, each of the form `[name=]spec`. A single unnamed one fills all seats.
        count: The value of `--n-OPTION`, or None if it was omitted.
        option: "agents" or "firms", for error messages.
        parse_spec: Creates an agent or firm from a spec, or the default one from "".

    Raises:
        ValueError: If `count` is out of range or conflicts with `specs`, or two seats have the same name.
    """
    named_agents = [(name, parse_spec(spec)) for name, spec in map(split_name, specs or [""])]
    if len(named_agents) == 1 and not named_agents[0][0]:
        named_agents *= check_int(f"--n-{option}", 4 if count is None else count, 1, MAX_AGENTS)
    elif count not in (None, len(named_agents)):
        raise ValueError(
            f"--n-{option} must equal the number of --{option}, {len(named_agents)}, got {count}"
        )
    seats = {name or format_seat_name(index): agent for index, (name, agent) in enumerate(named_agents)}
    if len(seats) < len(named_agents):
        raise ValueError(f"--{option} must have unique seat names, got {' '.join(specs)}")
    return seats


def parse_agent_or_default(text: str | None, data: Dataset | Preferences) -> Any:
    """Return the agent that `text` specifies or, if it is empty, the default agent for `data`."""
    if isinstance(data, Preferences):
        return parse_agent(text or "MatrixFactorization")
    if not text and data.task == "generation":
        raise ValueError("--task generation has no default agent: name each one as module:Class")
    text = text or (TFIDF_SPEC if data.has_raw_inputs else "KNN")
    return create_tfidf_model(data.task) if text.lower() == TFIDF_SPEC else parse_agent(text)


def _create_rule_options(class_name: str, value_type: Any, metavar: str) -> Any:
    """Create a dataclass with one optional field of `value_type` for each rule of either market."""
    help_texts: dict[str, str] = {}
    for rules_class in (PredictionRules, RecommendationRules):
        for rule in fields(rules_class):
            help_text = f"{rule.metadata['help']} Default: {rule.default!r}."
            if rule.name in help_texts:
                help_text = f"{help_texts[rule.name]} For recommenders: {help_text}"
            help_texts[rule.name] = help_text
    field_specs = []
    for rule_name, help_text in help_texts.items():
        argument = tyro.conf.arg(help=help_text, metavar=metavar, help_behavior_hint="")
        field_specs.append((rule_name, Annotated[value_type | None, argument], field(default=None)))
    return make_dataclass(class_name, field_specs)


RuleOptions = _create_rule_options("RuleOptions", str, "VALUE")
RuleAxes = _create_rule_options("RuleAxes", list[str], "VALUE [VALUE ...]")


def parse_rule_options(options: Any) -> dict[str, Any]:
    """Parse the rules set in `options` into values for `RuleOptions`, or into lists for `RuleAxes`."""
    return {
        name: list(map(parse_value, text)) if isinstance(text, list) else parse_value(text)
        for name, text in vars(options).items()
        if text is not None
    }
