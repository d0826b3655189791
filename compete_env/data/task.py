"""The description of a market that an agent receives before the first round."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Task:
    """The kind and the dimensions of a market, which an agent receives in `reset(task, rng)`.

    A market creates it, and each argument is a read-only attribute. Construct one yourself only to reset an
    agent outside a market.

    Args:
        kind: "classification", "regression", "generation" or "recommendation".
        rounds: The number of rounds. One user arrives in each round.
        n_agents: The number of seats.
        seed_size: The number of rows in this seat's seed set, or of its seed users in a recommender market.
        n_features: The number of values in one row's input. It is 0 for strings and other objects, and in a
            recommender market.
        n_classes: The number of classes, whose labels are 0 to `n_classes - 1`. It is 0 unless the task is
            classification.
        n_users: The number of users in a recommender market. In a prediction market it is 0 for an agent,
            and the number of rows in the data set for a `choice` object.
        n_items: The number of items in a recommender market, and otherwise 0.
        input_shape: The shape of one row's raw input, which is `()` for strings and other objects. It is
            None for a numeric table.
        input_dtype: The dtype of a batch that is a raw array or a sparse matrix, and otherwise None.

    Example:
        >>> import compete_env as ce
        >>> import numpy as np
        >>> agent = ce.Thompson()
        >>> agent.reset(ce.Task("recommendation", rounds=100, n_users=2, n_items=3), np.random.default_rng(0))
        >>> agent.learn(user=0, item=2, click=1)
        >>> agent.best_item(0)
        2
    """

    kind: Literal["classification", "regression", "generation", "recommendation"]
    rounds: int
    n_agents: int = 1
    seed_size: int = 0
    n_features: int = 0
    n_classes: int = 0
    n_users: int = 0
    n_items: int = 0
    input_shape: tuple[int, ...] | None = None
    input_dtype: np.dtype | None = None
