"""The `compete-env` entry point. Each subcommand is a dataclass of options with a `run` method."""

import importlib
import sys
from collections.abc import Sequence

from compete_env._version import __version__
from compete_env.agents import AgentError
from compete_env.cli.output import escape_unencodable_output

# Only the selected command's module is imported, to reduce startup time.
_COMMANDS = {
    "demo": "Demonstrate predictor specialization on handwritten digits.",
    "run": "Run one competition and print its result.",
    "evolve": "Simulate a whole population that chooses among firms in each period.",
    "sweep": "Run competitions over a resumable grid of settings.",
    "study": "Run a custom function over a resumable grid of settings.",
    "tournament": "Rank agents in a round-robin tournament.",
    "benchmark": "Score a policy on the RL tasks, or show the baselines.",
    "plot": "Plot the results of a sweep or a study.",
    "reproduce": "Reproduce a figure or theorem from the papers.",
}
_USAGE = "usage: compete-env COMMAND [OPTIONS]   (COMMAND --help lists the options)\n" + "".join(
    f"\n  {name:12}{description}" for name, description in _COMMANDS.items()
)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand. Invalid input is reported in one line on standard error.

    Args:
        arguments: The subcommand's name and its options. By default `sys.argv[1:]`.

    Returns:
        The exit status: 0 for success, 1 for an error, or 130 for an interrupt.
    """
    name, *options = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    escape_unencodable_output()
    if name in ("-h", "--help", "--version"):
        print(__version__ if name == "--version" else _USAGE)
        return 0
    try:
        if name not in _COMMANDS:
            raise ValueError(f"unknown command {name!r}: expected one of {', '.join(_COMMANDS)}")
        from compete_env.cli.parsing import parse_command

        module = importlib.import_module(f"{__name__}.commands.{name}")
        command = parse_command(module.Command, name, options)
        return command.run() or 0
    except BrokenPipeError:  # the reading process, such as `head`, closed the pipe
        return 0
    except (
        ValueError,
        TypeError,
        OSError,
        ImportError,
        MemoryError,
        FloatingPointError,
        AgentError,
    ) as error:
        message = " ".join(str(error).split()) or type(error).__name__
        print(f"compete-env: error: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("compete-env: interrupted", file=sys.stderr)
        return 130
