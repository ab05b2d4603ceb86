import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import dsfetch
from dsfetch import notes
from dsfetch.formats.images.pictures import Decoder
from dsfetch.notes import Code
from support.files import encoded, pixels

GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6  # PNG's kinds of colour


def png(width, height, bits, kind, rows, **chunks):
    header = struct.pack(">IIBB3x", width, height, bits, kind)
    parts = {"IHDR": header, **chunks, "IDAT": zlib.compress(rows, 1), "IEND": b""}
    tagged = (tag.encode() + body for tag, body in parts.items())
    framed = (struct.pack(">I", len(t) - 4) + t + struct.pack(">I", zlib.crc32(t)) for t in tagged)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def one_row(values, bits, kind, **chunks):
    row = np.array(values, ">u2" if bits == 16 else "u1").tobytes()
    return png(len(values), 1, bits, kind, b"\0" + row, **chunks)


def decoded(data, mode=""):
    with notes.collected() as said:
        return Decoder(mode).array(data, "a.png"), said


STROKE = np.uint8([[[0, 0, 0, 0], [0, 0, 0, 255]]])
# Each is a transparent pixel with black under it, and then a black one.
STROKES = {
    "RGBA": (encoded(STROKE), 255),
    "WebP": (encoded(STROKE, "WEBP", lossless=True), 255),
    "TIFF": (encoded(STROKE, "TIFF"), 255),
    "grey and alpha": (one_row([[0, 0], [0, 255]], 8, GREY_ALPHA), 255),
    "palette": (one_row([0, 1], 8, PALETTE, PLTE=bytes(6), tRNS=b"\0"), 255),
    "a clear grey": (one_row([1, 0], 8, GREY, tRNS=b"\0\1"), 255),
    "a clear colour": (one_row([[0, 0, 1], [0, 0, 0]], 8, RGB, tRNS=bytes(5) + b"\1"), 255),
    "16-bit RGBA": (one_row([[0, 0, 0, 0], [0, 0, 0, 65535]], 16, RGBA), 65535),
    "16-bit grey and alpha": (one_row([[0, 0], [0, 65535]], 16, GREY_ALPHA), 255),
    "a clear 16-bit grey": (one_row([1, 0], 16, GREY, tRNS=b"\0\1"), 65535),
    "a clear 16-bit colour": (one_row([[0, 0, 1], [0] * 3], 16, RGB, tRNS=bytes(5) + b"\1"), 65535),
}


@pytest.mark.parametrize("mode", ["", "RGB", "L"])
@pytest.mark.parametrize("kind", STROKES)
def test_black_strokes_on_a_transparent_ground_are_drawn_on_white(kind, mode):
    data, white = STROKES[kind]

    found, said = decoded(data, mode)

    assert (found[0, 0] == white).all() and not found[0, 1].any()
    assert {note.code for note in said} == {Code.LEFT_OUT_PIXELS}


@pytest.mark.parametrize(("bits", "white"), [(8, 255), (16, 65535)])
def test_a_partly_transparent_colour_is_mixed_with_white(bits, white):
    found, _ = decoded(one_row([[white, 0, 0, white // 5]], bits, RGBA))

    assert found.tolist() == [[[white, white * 4 // 5, white * 4 // 5]]]


@pytest.mark.parametrize(("bits", "white"), [(8, 255), (16, 65535)])
def test_an_opaque_picture_keeps_its_colours_with_no_note(bits, white):
    found, said = decoded(one_row([[1, 2, 3, white]], bits, RGBA))

    assert found.tolist() == [[[1, 2, 3]]] and not said


def test_white_strokes_that_vanish_are_reported_apart():
    decoder = Decoder()
    with notes.collected() as said:
        decoder.array(encoded(STROKE), "black.png")
        decoder.array(one_row([[0, 0], [255, 255]], 8, GREY_ALPHA), "white.png")

    assert "white.png" in said[1].text and "blank" in said[1].text


def test_an_intact_picture_that_is_too_large_is_not_called_damaged():
    data = png(14_000, 14_000, 1, GREY, bytes(14_000 * (1 + 14_000 // 8)))

    with pytest.raises(dsfetch.DataError, match=r"a\.png is over the limit of 178,956,970 pixels"):
        decoded(data)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_pictures_are_turned_as_pillow_turns_them_and_only_once(orientation, tmp_path):
    (exif := Image.Exif())[274] = orientation
    (path := tmp_path / "a.png").write_bytes(encoded(pixels(4, 6, 3), exif=exif))

    found = Decoder().picture(path.read_bytes(), path)

    with Image.open(path) as image:
        right = np.array(ImageOps.exif_transpose(image))
    assert np.array_equal(found, right) and np.array_equal(ImageOps.exif_transpose(found), right)


def test_a_bad_exif_tag_does_not_make_a_picture_damaged():
    turned = struct.pack("<HHII", 274, 3, 1, 6)
    resolution_as_text = struct.pack("<HHI4s", 282, 2, 4, b"abc")
    exif = b"Exif\0\0II*\0\x08\0\0\0\2\0" + turned + resolution_as_text + bytes(4)

    assert decoded(encoded(pixels(4, 6, 3), "JPEG", exif=exif))[0].shape == (6, 4, 3)


def test_exif_data_that_cannot_be_read_is_passed_over_with_a_note():
    found, said = decoded(one_row([7], 8, GREY, eXIf=b"not a TIFF header"))

    assert found.tolist() == [[7]] and [note.code for note in said] == [Code.LEFT_OUT_PIXELS]
