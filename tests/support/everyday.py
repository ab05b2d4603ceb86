"""Small files in the layouts of the published photo, text, table and audio datasets."""

import gzip
import json
from pathlib import Path

import numpy as np

import dsfetch
from support.files import encoded, pixels, tar_bytes, write, zip_bytes
from support.published import pose_as, saved


def photo(seed):
    return encoded(pixels(6 + seed % 3, 8, 3, seed=seed), "JPEG")


def photos(*names):
    return {name: photo(seed) for seed, name in enumerate(names)}


def texts(**files):
    return {name: text.encode() for name, text in files.items()}


def inside(folder, files):
    return {f"{folder}/{n}": d.encode() if isinstance(d, str) else d for n, d in files.items()}


def install(name, files=None, **keywords):
    files = files or LAYOUTS[name]()
    pose_as(name, files, **keywords)
    dsfetch.import_files([write(Path("downloads", file), data) for file, data in files.items()])


def imagenette():
    names = ("train/n02102040/b.JPEG", "train/n01440764/a.JPEG", "val/n02102040/c.JPEG")
    files = photos(*names) | {"noisy_imagenette.csv": "path,label"}
    return {"imagenette2-160.tgz": tar_bytes(inside("imagenette2-160", files))}


def tiny_imagenet():
    names = ("train/n2/images/a.JPEG", "train/n1/images/b.JPEG", "test/images/t.JPEG")
    files = photos(*names, "val/images/val_0.JPEG", "val/images/val_1.JPEG") | {
        "wnids.txt": "n2\nn1\n",
        "train/n1/n1_boxes.txt": "b.JPEG\t0\t0\t5\t5\n",
        "val/val_annotations.txt": "val_0.JPEG\tn2\t0\t0\t5\t5\nval_1.JPEG\tn2\t0\t0\t5\t5\n",
    }
    return {"tiny-imagenet-200.zip": zip_bytes(inside("tiny-imagenet-200", files))}


def food101():
    files = photos("images/waffles/7.jpg", "images/churros/1.jpg", "images/churros/2.jpg") | {
        "meta/train.json": json.dumps({"waffles": ["waffles/7"], "churros": ["churros/2"]}),
        "meta/test.json": json.dumps({"churros": ["churros/1"], "waffles": []}),
    }
    return {"food-101.tar.gz": tar_bytes(inside("food-101", files))}


def oxford_pets():
    images = photos("basset_hound_9.jpg", "unlisted_1.jpg", "Abyssinian_1.jpg")
    images["Abyssinian_2.jpg"] = encoded(pixels(4, 4, 3))  # some are PNG, despite their names
    lists = {
        "trainval.txt": "basset_hound_9 2 2 1\nAbyssinian_2 1 1 1\n",
        "test.txt": "Abyssinian_1 1 1 1\n",
    }
    return {
        "images.tar.gz": tar_bytes(inside("images", images)),
        "annotations.tar.gz": tar_bytes(inside("annotations", lists)),
    }


def flowers102():
    from scipy.io import savemat

    sets = {"trnid": [[3, 1]], "valid": [[2]], "tstid": [[4]]}
    return {
        "102flowers.tgz": tar_bytes(photos(*(f"jpg/image_{n:05}.jpg" for n in range(1, 5)))),
        "setid.mat": saved(lambda file: savemat(file, sets, do_compression=True)),
        "imagelabels.mat": saved(lambda file: savemat(file, {"labels": np.uint8([[2, 1, 3, 1]])})),
    }


def caltech101():
    classes = ("ant", "Faces", "BACKGROUND_Google")
    inner = tar_bytes(photos(*(f"101_ObjectCategories/{name}/image_0001.jpg" for name in classes)))
    return {"caltech-101.zip": zip_bytes({"caltech-101/101_ObjectCategories.tar.gz": inner})}


BANDS = np.arange(32 * 32 * 13, dtype=np.uint16).reshape(32, 32, 13)


def eurosat():
    import tifffile

    scene = saved(lambda f: tifffile.imwrite(f, BANDS, photometric="minisblack", planarconfig=1))
    folder = "ds/images/remote_sensing/otherDatasets/sentinel_2/tif"
    return {
        "EuroSAT.zip": zip_bytes(photos("2750/River/River_1.jpg", "2750/Forest/Forest_1.jpg")),
        "EuroSATallBands.zip": zip_bytes({f"{folder}/River/River_1.tif": scene}),
    }


def dtd():
    files = photos("images/woven/w.jpg", "images/banded/b.jpg", "images/banded/c.jpg")
    files |= {f"labels/{split}1.txt": "woven/w.jpg\nbanded/c.jpg\n" for split in ("train", "val")}
    return {"dtd-r1.0.1.tar.gz": tar_bytes(inside("dtd", files))}


def cub():
    files = photos("images/001.Albatross/a.jpg", "images/002.Auklet/b.jpg") | {
        "images.txt": "1 001.Albatross/a.jpg\n2 002.Auklet/b.jpg\n",
        "train_test_split.txt": "1 0\n2 1\n",
    }
    return {"CUB_200_2011.tgz": tar_bytes(inside("CUB_200_2011", files))}


def omniglot():
    names = ("Latin/character01/1.png", "Greek/character02/2.png", "Greek/character01/3.png")
    files = {name: encoded(pixels(5, 5, seed=at) > 99) for at, name in enumerate(names)}
    return {"images_background.zip": zip_bytes(inside("images_background", files))}


def newsgroups():
    files = {
        "train/sci.med/1": b"From: a\n\ncaf\xe9",
        "train/alt.atheism/2": b"b",
        "test/sci.med/3": b"c",
    }
    return {"20news-bydate.tar.gz": tar_bytes({f"20news-bydate-{n}": d for n, d in files.items()})}


def speech_commands():
    clips = ("yes/a_nohash_0.wav", "no/b_nohash_0.wav", "yes/c_nohash_0.wav", "no/d_nohash_0.wav")
    files = dict.fromkeys((*clips, "_background_noise_/rain.wav"), b"RIFF") | {
        "validation_list.txt": b"yes/c_nohash_0.wav\n",
        "testing_list.txt": b"no/d_nohash_0.wav\n",
    }
    return {"speech_commands_v0.02.tar.gz": tar_bytes({f"./{n}": d for n, d in files.items()})}


def movielens():
    item = b"1|Mis\xe9rables, Les (1995)|01-Jan-1995||http://x/?a|" + b"|".join([b"0"] * 19) + b"\n"
    small = {
        "u.data": "196\t242\t3\t881250949\n",
        "u.item": item,
        "u.user": "1|24|M|writer|05201\n",
    }
    middle = {"ratings.dat": "1::1193::5::978300760\n", "users.dat": "1::F::18::10::48067\n"}
    large = {"ratings.csv": "userId,movieId,rating,timestamp\r\n1,2,3.5,1112486027\r\n"}
    sizes = {"ml-100k": small, "ml-1m": middle, "ml-20m": large}
    return {f"{name}.zip": zip_bytes(inside(name, files)) for name, files in sizes.items()}


ADULT = "39, Private, 77516, HS-grad, 13, Divorced, Sales, Wife, White, Male, 0, 0, 40, Cuba, {}\n"
HOUSE = b"-122.23,37.88,41.0,880,129,322,126,8.3,452600\n"
GLOVE = b"the 0.5 -1\n. . . 2 3\nno\xc2\xa0break 4 5\n\xff 6 7\n"
LAYOUTS = {
    "imagenette": imagenette,
    "tiny-imagenet": tiny_imagenet,
    "food101": food101,
    "oxford-pets": oxford_pets,
    "flowers102": flowers102,
    "caltech101": caltech101,
    "eurosat": eurosat,
    "dtd": dtd,
    "cub-200-2011": cub,
    "omniglot": omniglot,
    "20newsgroups": newsgroups,
    "speech-commands": speech_commands,
    "movielens": movielens,
    "glove": lambda: {"glove.6B.zip": zip_bytes({"glove.6B.50d.txt": GLOVE})},
    "iris": lambda: {"iris.data": b"5.1,3.5,1.4,0.2,Iris-setosa\n6,3,5.1,1.8,Iris-virginica\n\n"},
    "adult": lambda: {
        "adult.data": (ADULT.format("<=50K") * 2 + "\n").replace("Private", "?", 1).encode(),
        "adult.test": ("|1x3 Cross validator\n" + ADULT.format(">50K.") * 2).encode(),
    },
    "california-housing": lambda: {
        "cal_housing.tgz": tar_bytes({"CaliforniaHousing/cal_housing.data": HOUSE})
    },
    "covertype": lambda: {"covtype.data.gz": gzip.compress(b"2596," + b"0," * 53 + b"7\n")},
    "tiny-shakespeare": lambda: {"input.txt": b"First Citizen:\n\nSpeak, speak.\n"},
    "wikitext-103": lambda: {
        "wikitext-103-raw-v1.zip": zip_bytes({"wikitext-103-raw/wiki.valid.raw": " \n = A = \n"})
    },
}
