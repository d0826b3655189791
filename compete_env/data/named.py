"""Loaders for the named data sets that `load` accepts."""

from __future__ import annotations

import contextlib
import functools
import gzip
import importlib.util
import io
import warnings
import zlib
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path

import numpy as np

from compete_env.data.arrays import make_read_only
from compete_env.data.dataset import Dataset, Grouping
from compete_env.data.download import DataDir, RemoteFile
from compete_env.data.inputs import NumericInputs
from compete_env.data.preferences import DEFAULT_RANK, Preferences
from compete_env.data.splitting import split_train_test

_UCI_URL = "https://archive.ics.uci.edu"
_FASHION_URL = "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion"
_ADULT_CHECKSUMS = {
    "adult.data": "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    "adult.test": "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
}
_FASHION_CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
    "train-labels-idx1-ubyte.gz": "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
    "t10k-images-idx3-ubyte.gz": "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
    "t10k-labels-idx1-ubyte.gz": "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
}
FILES = {
    file.name: file
    for file in (
        *(
            RemoteFile(name, f"{_UCI_URL}/ml/machine-learning-databases/adult/{name}", sha256)
            for name, sha256 in _ADULT_CHECKSUMS.items()
        ),
        *(
            RemoteFile(
                name, f"{_FASHION_URL}/{name}", sha256, system_directory="/usr/share/datasets/fashion-mnist"
            )
            for name, sha256 in _FASHION_CHECKSUMS.items()
        ),
        RemoteFile("Postures.csv", f"{_UCI_URL}/static/public/405/motion+capture+hand+postures.zip", None),
        RemoteFile(
            "u.data",
            "https://files.grouplens.org/datasets/movielens/ml-100k.zip",
            "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229",
        ),
    )
}

_ADULT_COLUMNS = {
    "age": float,
    "workclass": str,
    "fnlwgt": float,
    "education": str,
    "education-num": float,
    "marital-status": str,
    "occupation": str,
    "relationship": str,
    "race": str,
    "sex": str,
    "capital-gain": float,
    "capital-loss": float,
    "hours-per-week": float,
    "native-country": str,
    "income": str,
}
_FASHION_CLASSES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)
_MARKER_COLUMNS = [f"{axis}{marker}" for marker in range(5) for axis in "XYZ"]


def load_digits(data_dir: DataDir = None) -> Dataset:
    """Load the 1,797 handwritten digits that ship with scikit-learn, 8 by 8 pixels in [0, 1]."""
    table = _read_digits_table()
    return Dataset(table[:, :-1] / 16, table[:, -1], feature_names=_create_pixel_names(8), name="digits")


def load_blobs(data_dir: DataDir = None) -> Dataset:
    """Generate three isotropic Gaussian classes in the plane, which can be learned from a few rows."""
    labels = np.arange(1200) % 3
    angles = 2 * np.pi * labels / 3
    noise = np.random.default_rng(0).normal(scale=0.3, size=(len(labels), 2))
    return Dataset(np.column_stack([np.cos(angles), np.sin(angles)]) + noise, labels, name="blobs")


@functools.cache
def _read_digits_table() -> np.ndarray:
    """Read scikit-learn's digits file: 64 pixel columns followed by the label."""
    # Importing scikit-learn takes a second; reading its file takes milliseconds.
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("digits ships with scikit-learn, which is not installed")
    path = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    return make_read_only(np.loadtxt(path, np.int64, delimiter=","))


def load_adult(data_dir: DataDir = None) -> Dataset:
    """Load the Adult census data (Becker and Kohavi) with its published split. `?` is a category."""
    import pandas as pd

    splits = []
    for name in _ADULT_CHECKSUMS:
        content = io.BytesIO(FILES[name].read(data_dir))
        with _wrap_parse_errors(name):
            split = pd.read_csv(
                content, names=list(_ADULT_COLUMNS), dtype=_ADULT_COLUMNS, skipinitialspace=True, comment="|"
            )
            split["income"] = split["income"].str.removesuffix(".")
            if (
                split.empty
                or split.isna().any(axis=None)
                or not split["income"].isin(["<=50K", ">50K"]).all()
            ):
                raise ValueError("the file is empty or has an incomplete row")
        splits.append(split)
    table = pd.concat(splits)
    n_train = len(splits[0])
    labels = table.pop("income").to_numpy()
    encoded = pd.get_dummies(table, prefix_sep="=")
    return Dataset._from_arrays(
        NumericInputs(_scale_min_max(encoded.to_numpy(np.float32), n_train)),
        labels,
        n_train,
        "classification",
        list(encoded.columns),
        _mark_row_count_mismatch("adult", len(table), 48_842),
        groups={name: Grouping.from_values(table[name].to_numpy(str)) for name in ("sex", "race")},
    )


def load_fashion_mnist(data_dir: DataDir = None) -> Dataset:
    """Load Fashion-MNIST (Xiao et al., 2017), 28 by 28 pixels in [0, 1], with its published split."""
    images, labels = [], []
    for split in ("train", "t10k"):
        images.append(
            _read_idx_file(f"{split}-images-idx3-ubyte.gz", (28, 28), data_dir).reshape(-1, 28 * 28)
        )
        labels_file_name = f"{split}-labels-idx1-ubyte.gz"
        labels.append(_read_idx_file(labels_file_name, (), data_dir))
        with _wrap_parse_errors(labels_file_name):
            if len(labels[-1]) != len(images[-1]) or labels[-1].max() >= len(_FASHION_CLASSES):
                raise ValueError(f"expected {len(images[-1]):,} labels below {len(_FASHION_CLASSES)}")
    features = np.concatenate(images, dtype=np.float32)
    features /= 255
    return Dataset._from_arrays(
        NumericInputs(features),
        np.array(_FASHION_CLASSES, dtype=object)[np.concatenate(labels)],
        len(images[0]),
        "classification",
        _create_pixel_names(28),
        _mark_row_count_mismatch("fashion-mnist", len(features), 70_000),
        classes=_FASHION_CLASSES,
    )


def _read_idx_file(name: str, item_shape: tuple[int, ...], data_dir: DataDir) -> np.ndarray:
    """Read the gzipped IDX file `name` as a uint8 array of items with shape `item_shape`."""
    content = FILES[name].read(data_dir)
    with _wrap_parse_errors(name):
        content = gzip.decompress(content)
        item_count = int.from_bytes(content[4:8])
        header_size = 8 + 4 * len(item_shape)
        return np.frombuffer(content, np.uint8, offset=header_size).reshape(item_count, *item_shape)


def load_postures(data_dir: DataDir = None) -> Dataset:
    """Load the hand postures (Gardner, Selmic and Kanno): the first five markers, in rows that have all."""
    return _parse_postures(FILES["Postures.csv"].read(data_dir), "Postures.csv")


def read_postures(path: str | PathLike[str]) -> Dataset:
    """Read a CSV file with the preprocessing of `load("postures")`.

    Args:
        path: A file with the columns of Postures.csv, such as a subset of its rows.

    Returns:
        The data set. Its name includes the row count if that differs from the published one.

    Raises:
        ValueError: If the file cannot be parsed.
    """
    return _parse_postures(Path(path).read_bytes(), Path(path).name, warn_on_mismatch=False)


def _parse_postures(content: bytes, file_name: str, warn_on_mismatch: bool = True) -> Dataset:
    """Parse the CSV `content`, drop class 0 and incomplete rows, and min-max scale the markers."""
    import pandas as pd

    with _wrap_parse_errors(file_name):
        table = pd.read_csv(
            io.BytesIO(content), usecols=["Class", "User", *_MARKER_COLUMNS], na_values="?", dtype=float
        )
    table = table[table["Class"] != 0]
    name = _mark_row_count_mismatch("postures", len(table), 78_095, warn=warn_on_mismatch)
    complete = table.dropna()
    order, n_train = split_train_test(len(complete))
    complete = complete.iloc[order]
    return Dataset._from_arrays(
        NumericInputs(_scale_min_max(complete[_MARKER_COLUMNS].to_numpy(), n_train)),
        complete["Class"].to_numpy(np.int64),
        n_train,
        "classification",
        _MARKER_COLUMNS,
        name,
        groups={"user": Grouping.from_values(complete["User"].to_numpy(np.int64))},
        notes=[f"Rows dropped for showing fewer than five markers: {len(table) - len(complete):,}"],
        row_ids=complete.index.to_numpy(),
    )


def load_movielens_100k(data_dir: DataDir = None) -> Preferences:
    """Load MovieLens 100K (Harper and Konstan, 2015) and fill it in by low-rank matrix completion."""
    from compete_env.data.tables.ratings import complete_ratings
    from compete_env.data.tables.reading import read_text
    from compete_env.data.tables.table import ReadOptions

    table = read_text(FILES["u.data"].read(data_dir), ReadOptions("u.data", 2, "rating"))
    completed = complete_ratings(table, (0, 1, 2), DEFAULT_RANK, scale=(1, 5))
    name = _mark_row_count_mismatch("movielens-100k", len(table), 100_000)
    return Preferences(**completed._replace(name=name)._asdict())


NAMED_LOADERS: dict[str, Callable[[DataDir], Dataset | Preferences]] = {
    "digits": load_digits,
    "blobs": load_blobs,
    "adult": load_adult,
    "fashion-mnist": load_fashion_mnist,
    "postures": load_postures,
    "movielens-100k": load_movielens_100k,
}


def _mark_row_count_mismatch(name: str, n_rows: int, expected_rows: int, warn: bool = True) -> str:
    """Return `name`, with both counts appended if `n_rows` differs from the published `expected_rows`.

    The suffix keeps results on partial data from being mistaken for results on the published data.
    """
    if n_rows == expected_rows:
        return name
    if warn:
        warnings.warn(
            f"the files of {name} contain {n_rows:,} rows, not the published {expected_rows:,}", stacklevel=4
        )
    return f"{name} ({n_rows:,} of {expected_rows:,} rows)"


@contextlib.contextmanager
def _wrap_parse_errors(file_name: str) -> Iterator[None]:
    """Re-raise parsing and decompression errors as a one-line ValueError that names `file_name`."""
    try:
        yield
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        cause = " ".join(str(error).split())
        raise ValueError(
            f"{file_name} does not have the published format ({cause}): replace it or delete it"
        ) from error


def _scale_min_max(features: np.ndarray, n_train: int) -> np.ndarray:
    """Scale each column of `features` so that its first `n_train` rows span [0, 1], as float32."""
    minimum = features[:n_train].min(axis=0)
    span = np.ptp(features[:n_train], axis=0)
    return np.ascontiguousarray((features - minimum) / np.where(span > 0, span, 1), np.float32)


def _create_pixel_names(side_length: int) -> list[str]:
    """Return the feature names of a flattened square image with `side_length` pixels on each side."""
    return [f"pixel_{row}_{column}" for row in range(side_length) for column in range(side_length)]
