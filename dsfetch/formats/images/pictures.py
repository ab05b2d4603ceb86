"""Decoding picture files, with a word about whatever in them an array cannot hold."""

from __future__ import annotations

import io
import math
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from dsfetch import notes
from dsfetch.errors import DataError, DsfetchError, UsageError
from dsfetch.extras import require
from dsfetch.formats.items import Array
from dsfetch.formats.samples import Facts
from dsfetch.notes import Code

PictureKind = Literal["png", "jpeg", "webp", "gif", "bmp", "tiff"]
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_ORIENTATION, _BITS, _CHANNELS = 274, 258, 277  # TIFF's tags, which EXIF shares
_TURNS = {
    2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE",
    6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90",
}  # fmt: skip
_MOST_VALUES = 1 << 29
_WHITE_16 = 65535
_MOST_COMPRESSION = 10_000
_KEEP = "`convert --keep-encoded` keeps the files as they are."
_ON_WHITE = f"has transparent parts, and is drawn on white. {_KEEP}"
_BLANK = f"is all white or transparent, so it is blank when drawn on white. {_KEEP}"
_SMALLER = "Scale it down, or cut it into tiles."


@cache
def pillow(module: str = "Image") -> Any:
    return require(f"PIL.{module}", extra="images", purpose="Working with image files")


def kind_of(head: bytes) -> PictureKind | None:
    if head.startswith(b"\xff\xd8\xff"):
        return "jpeg"
    if head.startswith(b"\x89PNG\r\n"):
        return "png"
    if head.startswith((b"GIF87a", b"GIF89a")):
        return "gif"
    if head.startswith(b"MM\0*\0") or (head[:4] == b"II*\0" and not head[7:8].strip(b"\0")):
        return "tiff"
    if head[:2] == b"BM" and head[6:10] == bytes(4) and head[15:18] == bytes(3):
        return "bmp"
    return "webp" if head[:4] == b"RIFF" and head[8:12] == b"WEBP" else None


class Decoder:
    """For one dataset's pictures. Each kind of loss is reported once."""

    def __init__(self, mode: str = "") -> None:
        self._mode = mode  # RGB or L, for pictures of 8 bits. Otherwise grey stays grey
        self._said: set[str] = set()

    def array(self, data: bytes, label: object) -> Array:
        return np.array(self.picture(data, label))

    def picture(self, data: bytes, label: object) -> Any:
        """A PIL image, upright; or an array, for what Pillow cannot hold."""
        image_module = pillow()
        try:
            if data[:4] in (b"II*\0", b"MM\0*") and _is_beyond_pillow(data):
                return _tiff_array(data, label)
            image = image_module.open(io.BytesIO(data), formats=_FORMATS)
            if image.format == "PNG" and data[24] == 16 and image.mode in ("RGB", "RGBA"):
                return self._deep_png(image, data, label)
            if image.format not in ("JPEG", "MPO") and getattr(image, "is_animated", False):
                self._say(f"has several frames. Only the first is read. {_KEEP}", label)
            if image.info.get("compression") == "raw" and math.prod(image.size) > 8 * len(data):
                raise ValueError("part of its data is missing")  # Pillow would leave that black
            image.load()
            if "exif" in image.info:
                image = self._upright(image, label)
            return self._plain(image, label)
        except Exception as exc:  # Pillow has no one class for a bad file
            raise _not_whole(label, exc, data) from exc

    def _upright(self, image: Any, label: object) -> Any:
        """Pillow's `exif_transpose` writes all the tags again, and fails if any is bad."""
        try:
            turn = _TURNS.get(image.getexif().get(_ORIENTATION))
        except Exception:  # as above
            self._say("has EXIF data that cannot be read, so it is not turned upright.", label)
            return image
        if not turn:
            return image
        image = image.transpose(pillow().Transpose[turn])
        for key in ("exif", "xmp", "XML:com.adobe.xmp"):  # or a transform could turn it again
            image.info.pop(key, None)
        return image

    def _plain(self, image: Any, label: object) -> Any:
        if image.mode == "I" and image.format == "PPM":
            return np.array(image, np.uint16)
        if image.mode.startswith(("I", "F")):
            values = np.array(image)
            if "transparency" in image.info:  # a PNG of 16 bits, one of whose greys is clear
                self._whiten(values, values == image.info["transparency"], label)
            return values.astype(values.dtype.newbyteorder("="))
        mode = self._mode or ("L" if image.mode in ("1", "L", "LA") else "RGB")
        if image.has_transparency_data:
            image = self._on_white(image, label)
        if (profile := image.info.get("icc_profile")) and b"sRGB" not in profile:
            self._say("has a colour profile, which is not applied.", label)
        return image if image.mode == mode else image.convert(mode)

    def _on_white(self, image: Any, label: object) -> Any:
        """The colour under a transparent pixel means nothing. Often it is black, as strokes are."""
        if image.mode != "RGBA":
            image = image.convert("RGBA")
        alpha = image.getchannel("A")
        if alpha.getextrema()[0] == 255:
            return image
        drawn = pillow().new("RGB", image.size, "white")
        drawn.paste(image, mask=alpha)
        drawn.info = image.info
        is_blank = drawn.getextrema() == ((255, 255),) * 3
        self._say(_BLANK if is_blank else _ON_WHITE, label)
        return drawn

    def _whiten(self, values: Array, is_clear: Array, label: object) -> None:
        if is_clear.any():
            values[is_clear] = _WHITE_16
            self._say(_ON_WHITE, label)

    def _deep_png(self, image: Any, data: bytes, label: object) -> Array:
        """Pillow keeps the high byte of each colour. With the other order, the low one."""
        if data[25] == 4:
            self._say(f"has 16 bits of grey and of transparency. Only 8 are read. {_KEEP}", label)
            return np.array(self._on_white(image, label).convert(self._mode or "L"))
        low = pillow().open(io.BytesIO(data), formats=_FORMATS)
        low.tile = [type(tile)(*tile[:3], f"{low.mode};16L") for tile in low.tile]
        values: Array = np.array(image, np.uint16) << 8 | np.array(low)
        colours, alpha = values[:, :, :3], values[:, :, 3:]
        if "transparency" in image.info:
            self._whiten(colours, (colours == image.info["transparency"]).all(axis=2), label)
        if (alpha == _WHITE_16).all():
            return colours
        ink = ((_WHITE_16 - colours).astype(np.uint32) * alpha + _WHITE_16 // 2) // _WHITE_16
        self._say(_ON_WHITE if ink.any() else _BLANK, label)
        return (_WHITE_16 - ink).astype(np.uint16)

    def _say(self, loss: str, label: object) -> None:
        if loss not in self._said:
            self._said.add(loss)
            text = f"{label} {loss} This is not said again for other pictures."
            notes.add(Code.LEFT_OUT_PIXELS, text)


def decode_as_stored(data: bytes, label: object) -> Array:
    """A mask's values, whatever its palette or depth."""
    image_module = pillow()
    try:
        return np.array(image_module.open(io.BytesIO(data), formats=_FORMATS))
    except Exception as exc:
        raise _not_whole(label, exc, data) from exc


def _not_whole(label: object, exc: Exception, data: bytes) -> DsfetchError:
    from dsfetch.formats import foreign

    if isinstance(exc, DsfetchError):
        return exc
    if isinstance(exc, pillow().DecompressionBombError):
        return DataError(
            f"{label} is over the limit of {2 * pillow().MAX_IMAGE_PIXELS:,} pixels for a picture.",
            hint=f"{_SMALLER} In Python, you can first set PIL.Image.MAX_IMAGE_PIXELS = None.",
        )
    if wrong := foreign.wrong_file(data[:512]) or foreign.by_content(data[:512]):
        return wrong.error(label)
    cause = "no known format" if "identify" in str(exc) else str(exc) or type(exc).__name__
    return DataError(f"{label} is not a whole image ({cause}).", hint="Replace it, or remove it.")


def _is_beyond_pillow(data: bytes) -> bool:
    """A TIFF with more than four bands, or with several of over 8 bits."""
    tags = pillow("TiffImagePlugin").ImageFileDirectory_v2(data[:8])
    (stream := io.BytesIO(data)).seek(tags.next)
    tags.load(stream)
    bands, bits = tags.get(_CHANNELS, 1), max(tags.get(_BITS, (1,)))
    return bool(bands > 4 or bits > 32 or (bands > 1 and bits > 8))


def _tiff_array(data: bytes, label: object) -> Array:
    tifffile = require("tifffile", extra="images", purpose="A TIFF with many bands")
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        series = file.series[0]
        if series.dtype.kind not in "buif":
            raise ValueError(f"it claims {series.shape} values of {series.dtype}")
        page = series.keyframe  # tifffile fills what is missing with zeros
        ends = list(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
        most = len(data) * (1 if page.compression == 1 else _MOST_COMPRESSION)
        if len(ends) < math.prod(page.chunked) or max(ends) > len(data) or series.nbytes > most:
            raise ValueError("part of its data is missing")
        if series.size > _MOST_VALUES:
            message = f"{label} has {series.size:,} values, over the limit of {_MOST_VALUES:,}."
            raise DataError(message, hint=_SMALLER)
        values: Array = series.asarray()
    return np.moveaxis(values, series.axes.index("S"), -1) if "S" in series.axes else values


def presented(image: Any, size: tuple[int, ...] | None, pil: bool) -> Any:
    """An array or a PIL image, resized, and as the one of the two that is wanted."""
    if isinstance(image, np.ndarray):
        if not (pil or image.dtype == np.uint8) or image.shape[2:] not in ((), (3,)):
            image = _resized(image, size) if size else image
            return _as_pil(image) if pil else image
        image = _as_pil(image)
    if size and image.size != size[::-1]:
        image = image.resize(size[::-1], pillow().BILINEAR)
    return image if pil else np.array(image)


def _as_pil(image: Array) -> Any:
    image = image[:, :, 0] if image.shape[2:] == (1,) else image
    if image.ndim == 2 and image.dtype == np.uint8:  # this is faster than `fromarray`
        return pillow().frombuffer("L", image.shape[::-1], image.tobytes(), "raw", "L", 0, 1)
    is_colour = image.dtype == np.uint8 and image.shape[2:] in ((3,), (4,))
    if is_colour or (image.ndim == 2 and image.dtype.name in ("uint16", "float32")):
        return pillow().fromarray(image)
    raise UsageError(
        f"A PIL image cannot hold {image.dtype} values of shape {image.shape}.",
        hint="Leave out pil=True: the transform then gets an array.",
    )


def _resized(image: Array, size: tuple[int, ...]) -> Array:
    """Band by band, as floats, which keeps any depth."""
    if image.ndim not in (2, 3) or not image.size:
        hint = "Only pictures can be resized. If these are flat, say their --shape."
        raise UsageError(f"Items of shape {image.shape} cannot be resized.", hint=hint)
    bands = np.moveaxis(np.atleast_3d(image).astype(np.float32), -1, 0)
    scaled = [pillow().fromarray(band).resize(size[::-1], pillow().BILINEAR) for band in bands]
    values = np.dstack(scaled).reshape(*size, *image.shape[2:])
    return (values if image.dtype.kind == "f" else values.round()).astype(image.dtype)


def inspect_file(path: Path) -> Facts:
    data = path.read_bytes()
    image = Decoder().array(data, path)
    shape = image.shape if kind_of(data) == "tiff" else decode_as_stored(data, path).shape
    return {"shape": list(shape), "dtype": image.dtype.name}
