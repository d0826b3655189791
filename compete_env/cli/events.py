"""The options that schedule entries, exits and rule changes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from compete_env.cli.options import NoDefaultHint, split_name
from compete_env.experiments.specs import parse_agent, parse_value
from compete_env.market.competition import Competition


@dataclass
class EventOptions:
    """The entries, exits and rule changes of one run."""

    enter: NoDefaultHint[tuple[str, ...]] = ()
    """Add agents, each as ROUND:[NAME=]AGENT[;RULE=VALUE...], as in `500:knn '800:late=mlp;seed_size=50'`."""
    leave: NoDefaultHint[tuple[str, ...]] = ()
    """Remove seats, each as ROUND:SEAT with the seat's index or name, as in `900:0`."""
    change: NoDefaultHint[tuple[str, ...]] = ()
    """Change rules, each time as ROUND:RULE=VALUE[;...], as in `1000:alpha=8 '1200:price=0.5;cost=0.1'`."""

    def run_competition(self, market: Competition) -> Competition:
        """Run `market` to its last round, applying each event at its scheduled round.

        Returns:
            The finished `market`.

        Raises:
            ValueError: If an event is malformed, or its round exceeds `market.rounds`.
        """
        parsers = {"enter": _parse_entry, "leave": _parse_exit, "change": _parse_change}
        events = []
        for option, parse_event in parsers.items():
            for text in getattr(self, option):
                round_text, _, event_text = text.partition(":")
                if not (round_text.isdecimal() and event_text and int(round_text) <= market.rounds):
                    raise ValueError(
                        f"--{option} must be ROUND:EVENT with ROUND at most {market.rounds}, got {text!r}"
                    )
                events.append((int(round_text), parse_event(market, event_text)))
        for event_round, apply_event in sorted(events, key=lambda event: event[0]):
            if event_round > market.round:
                market.run(event_round - market.round)
            apply_event()
        return market.run()


def _parse_entry(market: Competition, text: str) -> Callable[[], Any]:
    """Parse `text` as `[NAME=]AGENT[;RULE=VALUE...]`, and return a callback that adds it to `market`."""
    seat_text, *rule_texts = text.split(";")
    name, agent_spec = split_name(seat_text)
    return partial(market.enter, parse_agent(agent_spec), name=name or None, **_parse_rules(rule_texts))


def _parse_exit(market: Competition, text: str) -> Callable[[], Any]:
    """Parse `text` as a seat index or name, and return a callback that removes it from `market`."""
    return partial(market.leave, int(text) if text.isdecimal() else text)


def _parse_change(market: Competition, text: str) -> Callable[[], Any]:
    """Parse `text` as `RULE=VALUE[;...]`, and return a callback that applies it to `market`."""
    return partial(market.change, **_parse_rules(text.split(";")))


def _parse_rules(texts: list[str]) -> dict[str, Any]:
    """Parse `texts` of the form `NAME=VALUE` into keyword arguments."""
    rules = {}
    for text in texts:
        name, _, value = text.partition("=")
        if not value:
            raise ValueError(f"a rule must have the form NAME=VALUE, got {text!r}")
        rules[name.strip().replace("-", "_")] = parse_value(value)
    return rules
