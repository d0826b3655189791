"""Write `compete_env/market/rule_types.py` from the declarations in `compete_env/market/rules.py`.

Type checkers read keyword arguments only from a `TypedDict` in source form, so the file cannot be derived
at run time. Run `python tests/generate_rule_types.py` after changing a rule.
"""

import re
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import fields
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any, get_args

import compete_env as ce

PATH = Path(ce.__file__).parent / "market" / "rule_types.py"
HEADER = '''"""The types of `**rules`, generated from `rules.py` by `tests/generate_rule_types.py`."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, Literal, TypedDict

from compete_env.market.values import PerAgent, PerGroup, PerOutput, PerUser
'''


def get_types(rules_class):
    return {rule.name: rule.type for rule in fields(rules_class)}


def get_entrant_type(rule_type):
    """Return the type of one seat's value of a rule that accepts `PerAgent`."""
    options = [
        option for option in get_args(rule_type) if option not in (ce.PerAgent, ce.PerGroup, type(None))
    ]
    return reduce(or_, options) if options else float


def format_class(name, base, types):
    lines = [f"class {name}({base}, total=False):"]
    for rule_name, rule_type in types.items():
        annotation = rule_type.__name__ if isinstance(rule_type, type) else str(rule_type)
        lines.append(f"    {rule_name}: " + re.sub(r"(\w+\.)+(?=\w)", "", annotation))
    return "\n".join(lines)


def generate_source():
    prediction = get_types(ce.PredictionRules)
    recommendation = get_types(ce.RecommendationRules)
    pricing = {name: rule_type for name, rule_type in prediction.items() if name != "price"}
    strategy = {
        name: rule_type for name, rule_type in get_types(ce.StrategyRules).items() if name not in prediction
    }
    competition = {
        name: rule_type | recommendation.get(name, rule_type) for name, rule_type in prediction.items()
    }
    competition |= {name: Any for name, rule_type in prediction.items() if rule_type is Any}
    sweep = {
        name: rule_type if rule_type is Any else Iterable[Any] | rule_type
        for name, rule_type in competition.items()
    }
    entrant = {
        name: get_entrant_type(rule_type)
        for name, rule_type in prediction.items()
        if ce.PerAgent in get_args(rule_type)
    }
    classes = [
        format_class("PricingRuleArguments", "TypedDict", pricing),
        format_class("PredictionRuleArguments", "PricingRuleArguments", {"price": prediction["price"]}),
        format_class("StrategyRuleArguments", "PredictionRuleArguments", strategy),
        format_class("RecommendationRuleArguments", "TypedDict", recommendation),
        format_class("RuleArguments", "TypedDict", competition),
        format_class("SweepRuleArguments", "TypedDict", sweep),
        format_class("EntrantRuleArguments", "TypedDict", entrant),
    ]
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", PATH]
    return subprocess.check_output(command, input="\n\n".join([HEADER, *classes]), text=True)


if __name__ == "__main__":
    PATH.write_text(generate_source())
