"""The click probabilities that define a recommender market."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import Any, Self

import numpy as np

from compete_env._core.attributes import ReadOnlyAttributes
from compete_env._core.checks import check_int, check_memory
from compete_env.data.arrays import convert_to_pandas, is_frame, make_read_only, to_list, validate_matrix
from compete_env.data.dataset import Grouping, check_grouping
from compete_env.data.reporting import Summarized

DEFAULT_RANK = 5


class Preferences(ReadOnlyAttributes, Summarized):
    """The users of a recommender market: the probability that each user clicks on each item.

    Pass it as the data of `compete` to run the recommender market. `from_ratings`, `read` and `low_rank`
    create preferences from ratings, from a file and at random.

    Args:
        matrix: The click probabilities in [0, 1], with a row for each user and a column for each item, as an
            array or a frame. It is copied, and the attribute `matrix` is a read-only float64 array.
        user_names: One name for each row. The default is a frame's index, or else 0, 1, 2 and so on.
        item_names: One name for each column. The default is a frame's column names, or else 0, 1, 2 and so
            on.
        name: The name that summaries and results show.
        notes: Sentences that `summary` appends, which describe how the matrix was made.

    Raises:
        ValueError: If `matrix` is empty or has a value outside [0, 1], or the names have the wrong length.

    Example:
        >>> import compete_env as ce
        >>> preferences = ce.Preferences([[0.9, 0.1, 0.5], [0.2, 0.8, 0.5]], user_names=["Ada", "Bo"])
        >>> preferences.n_users, preferences.n_items
        (2, 3)
    """

    task = "recommendation"
    default_grouping = "user"
    _read_only_attributes = "matrix", "task"
    matrix: np.ndarray

    def __init__(
        self,
        matrix: Any,
        *,
        user_names: Sequence[Any] | None = None,
        item_names: Sequence[Any] | None = None,
        name: str = "preferences",
        notes: Sequence[str] = (),
    ) -> None:
        matrix = convert_to_pandas(matrix)
        if is_frame(matrix):
            user_names = matrix.index.tolist() if user_names is None else user_names
            item_names = matrix.columns.tolist() if item_names is None else item_names
        matrix = np.array(validate_matrix("matrix", matrix), np.float64, order="C")
        vars(self)["matrix"] = make_read_only(matrix)
        if self.matrix.size == 0:
            raise ValueError(f"matrix must not be empty, got shape {self.matrix.shape}")
        self.user_names = _validate_names("user_names", user_names, self.n_users)
        self.item_names = _validate_names("item_names", item_names, self.n_items)
        self.name = name
        self.notes = tuple(notes)
        if not (self.matrix.min() >= 0 and self.matrix.max() <= 1):
            is_probability = (self.matrix >= 0) & (self.matrix <= 1)
            user, item = np.argwhere(~is_probability)[0]
            raise ValueError(
                f"click probabilities must lie in [0, 1], but user {self.user_names[user]!r} has "
                f"{self.matrix[user, item]} for item {self.item_names[item]!r}"
            )

    @classmethod
    def low_rank(cls, n_users: int = 64, n_items: int = 12, rank: int = 3, seed: int = 0) -> Self:
        """Generate preferences as a product of Gaussian factors, as in Ginart et al. (2021), appendix B.2.

        Args:
            n_users: The number of users.
            n_items: The number of items, at least 2.
            rank: The number of factors. The scaling increases the rank of the matrix by one.
            seed: The seed of the factors.

        Returns:
            The preferences, scaled so that the lowest probability is 0 and the highest is 1.

        Raises:
            ValueError: If an argument is out of range, or the matrix would exceed the memory limit.

        Example:
            >>> import compete_env as ce
            >>> ce.Preferences.low_rank(n_users=100, n_items=20)
            <Preferences 'low-rank': n_users=100, n_items=20>
        """
        n_users = check_int("n_users", n_users, minimum=1)
        n_items = check_int("n_items", n_items, minimum=2)
        rank = check_int("rank", rank, minimum=1)
        rng = np.random.default_rng(check_int("seed", seed))
        n_bytes = 32 * n_users * n_items + 8 * rank * (n_users + n_items)
        check_memory(f"{n_users:,} users by {n_items:,} items at rank {rank:,}", n_bytes)
        scores = rng.normal(size=(n_users, rank)) @ rng.normal(size=(n_items, rank)).T
        return cls((scores - scores.min()) / np.ptp(scores), name="low-rank")

    @classmethod
    def read(
        cls,
        source: str | PathLike[str],
        *,
        decimal: str | None = None,
        format: str | None = None,
        separator: str | None = None,
        sheet: str | int | None = None,
    ) -> Self:
        """Read a matrix of click probabilities from a table file.

        Args:
            source: The path of a file with a row for each user, a column for each item and no header.
            decimal: The decimal separator, "." or ",". It is required only if a value is ambiguous.
            format: The file's format, as in `load`.
            separator: The separator between the cells of delimited text, as in `load`.
            sheet: The sheet of a workbook, as in `load`.

        Returns:
            The preferences, named after the file.

        Raises:
            ValueError: If the file has a header, or a cell is not a probability.
        """
        from compete_env.data.tables.ratings import read_matrix

        matrix, name = read_matrix(source, decimal=decimal, format=format, separator=separator, sheet=sheet)
        return cls(matrix, name=name)

    @classmethod
    def from_ratings(
        cls,
        source: Any,
        *,
        user: str | int = "user",
        item: str | int = "item",
        rating: str | int = "rating",
        rank: int = DEFAULT_RANK,
        scale: tuple[float, float] | None = None,
        decimal: str | None = None,
        missing: Any = "auto",
        format: str | None = None,
        separator: str | None = None,
        sheet: str | int | None = None,
    ) -> Self:
        """Estimate click probabilities from a table of ratings by low-rank matrix completion.

        The ratings are mapped linearly onto [0, 1], and repeated ratings of one item by one user are
        averaged. Alternating least squares then fits an offset for each user and each item, plus `rank`
        factors. With 50 ratings or more, a held-out tenth of them selects the ridge penalty, and `summary`
        reports the error on that tenth.

        A pair without a rating counts as unknown, not as disliked. A log of clicks must therefore also have
        rows with the rating 0, for the items that were shown and not clicked.

        Args:
            source: A table file or a frame, with a row for each rating.
            user: The column of user IDs, as a name, or as an index from 0 in a file with no header. The IDs
                1 and 1.0 are the same.
            item: The column of item IDs.
            rating: The column of ratings.
            rank: The number of factors, from 1 to 100. The default is 5.
            scale: The two ratings that map to the probabilities 0 and 1. The default is the lowest and the
                highest rating in the table.
            decimal: The decimal separator, "." or ",". It is required only if a value is ambiguous.
            missing: The codes that mean "not rated", such as 99, or None if there are none. Their rows are
                dropped with a `DataWarning`. With "auto" and no `scale`, a negative code is detected as in
                `load`, and a typical code far above the other ratings raises an error that asks for this
                argument.
            format: The file's format, as in `load`.
            separator: The separator between the cells of delimited text, as in `load`.
            sheet: The sheet of a workbook, as in `load`.

        Returns:
            The fitted matrix, clipped to [0, 1], with the IDs as `user_names` and `item_names`.

        Raises:
            ValueError: If a column is absent, a rating is invalid or outside `scale`, or the number of users
                times the number of items exceeds 50 million.

        Example:
            >>> import compete_env as ce
            >>> import pandas as pd
            >>> ratings = pd.DataFrame(
            ...     {"user": ["Ada", "Ada", "Bo"], "item": ["Up", "Her", "Up"], "rating": [5, 2, 4]}
            ... )
            >>> ce.Preferences.from_ratings(ratings, scale=(1, 5)).matrix.shape
            (2, 2)
        """
        from compete_env.data.tables.ratings import complete_ratings
        from compete_env.data.tables.reading import read_table

        table = read_table(
            source, rating, "rating", decimal=decimal, format=format, separator=separator, sheet=sheet
        )
        completed = complete_ratings(table, (user, item, rating), rank, scale, missing)
        return cls(**completed._asdict())

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, matrix=make_read_only(state["matrix"]))

    @property
    def n_users(self) -> int:
        """The number of users, which are the rows of `matrix`."""
        return self.matrix.shape[0]

    @property
    def n_items(self) -> int:
        """The number of items, which are the columns of `matrix`."""
        return self.matrix.shape[1]

    def grouping(self, by: str | None = None) -> Grouping:
        """Return the partition that has one group for each user.

        Args:
            by: "user" or None. Preferences have no other grouping.

        Returns:
            An object with the attributes `names` and `codes`, as in `Dataset.grouping`.

        Raises:
            ValueError: If `by` is any other value.
        """
        check_grouping(self.name, by, [self.default_grouping])
        return Grouping(self.user_names, np.arange(self.n_users))

    def summary(self) -> str:
        """Describe the preferences. A notebook displays this text for them automatically.

        Returns:
            Lines of text with the dimensions, the mean click probabilities and the `notes`.
        """
        lines = [
            f"{self.name}: {self.n_users:,} users by {self.n_items:,} items",
            f"Mean click probability: {self.matrix.mean():.4f} for a random item, "
            f"{self.matrix.max(axis=1).mean():.4f} for each user's best",
        ]
        return "\n".join([*lines, *self.notes])

    def __repr__(self) -> str:
        return f"<Preferences {self.name!r}: n_users={self.n_users}, n_items={self.n_items}>"


def _validate_names(parameter: str, names: Sequence[Any] | None, expected_count: int) -> tuple[Any, ...]:
    """Return `names` as a tuple of length `expected_count`, or 0, 1, ... if `names` is None."""
    if names is None:
        return tuple(range(expected_count))
    names = tuple(names.tolist() if isinstance(names, np.ndarray) else to_list(names))
    if len(names) != expected_count:
        raise ValueError(f"{parameter} must have length {expected_count:,}, got {len(names):,}")
    return names
