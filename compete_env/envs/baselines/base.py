"""The base class of the baseline policies."""

from typing import ClassVar

import numpy as np


class Baseline:
    """A stateless policy.

    Attributes:
        supported_env_id: The id of the only environment in which the policy can play.
        uses_observations: Whether `act` reads its observations. If not, the environment skips them.
        uses_uniform_samples: Whether `act` also takes `uniform_samples`, with a sample for each observation
            from the seat's random stream.
    """

    supported_env_id: ClassVar[str]
    uses_observations: ClassVar[bool] = True
    uses_uniform_samples: ClassVar[bool] = False

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Compute the policy's actions.

        Args:
            observations: One seat's observation, or a batch with the observations on the last axis.

        Returns:
            The action for each observation.
        """
        raise NotImplementedError
