import gzip
import pickle

import numpy as np
import pytest

import dsfetch
from support.files import MINI, MNIST_FILES


def test_arrays_are_read_only_maps_and_an_item_is_a_writable_copy():
    train = dsfetch.load("fashion-mini", "train")

    assert isinstance(train.images, np.memmap) and len(train) == 500
    assert not train.images.flags.writeable and not train.labels.flags.writeable
    assert train.images.tobytes() == gzip.decompress((MINI / MNIST_FILES[0]).read_bytes())[16:]
    image, label = train[0]
    assert type(image) is np.ndarray and train.classes[label] == "Ankle boot"
    image[:] = 0
    assert train[0][0].any()


def test_a_split_indexes_like_a_list():
    test = dsfetch.load("fashion-mini", "test")

    assert [label for _, label in test] == test.labels.tolist()
    assert test[-1][1] == test[np.int64(99)][1]
    assert test[2:5][0].shape == (3, 28, 28)
    with pytest.raises(IndexError):
        test[100]


@pytest.mark.slow
def test_a_split_pickles_by_reference_and_outlives_its_files(cli):
    train = dsfetch.load("fashion-mini")
    pickled = pickle.dumps(train)
    assert len(pickled) < 1000

    assert pickle.loads(pickled).images.filename == train.images.filename
    cli("rm", "fashion-mini")
    assert np.array_equal(pickle.loads(pickled).images, train.images)


def test_mistakes_name_the_nearest_choice():
    with pytest.raises(dsfetch.UsageError, match="Did you mean test"):
        dsfetch.load("fashion-mini", "tset")
    with pytest.raises(dsfetch.UsageError, match="Did you mean mnist"):
        dsfetch.load("minst")
    with pytest.raises(TypeError, match="Did you mean mirror"):
        dsfetch.load("fashion-mini", mirrors="cn")


def test_a_dataset_with_no_reader_points_to_get(register):
    register("own", {"a.h5": b"a"})

    with pytest.raises(dsfetch.UsageError, match="dsfetch get own"):
        dsfetch.load("own")
