import io
import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms

from pdml import PdmlError
from pdml.images import colour
from pdml.images.reading import as_sources, read_image

RAMP = np.arange(256).reshape(16, 16)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(("dtype", "name"), [("<u2", "a.png"), (">u2", "a.tif"), ("i4", "a.tif")])
def test_few_bits_in_a_wide_number_keep_their_levels(tmp_path, bits, dtype, name):
    Image.fromarray((RAMP * (2**bits - 1) / 255).round().astype(dtype)).save(tmp_path / name)
    assert (np.asarray(read_image(tmp_path / name))[..., 0] == RAMP).all()


def test_a_hot_pixel_does_not_darken_the_image():
    values = np.tile(RAMP * 16, (10, 10)).astype(np.uint16)
    values[0, 0] = 65535
    assert np.asarray(read_image(Image.fromarray(values)))[-1, -1, 0] == 254


def colour_png(values):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    header = b"IHDR" + struct.pack(">IIBBBBB", 16, 16, 16, 2, 0, 0, 0)
    parts = [header, b"IDAT" + zlib.compress(rows), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts))


def colour_tiff(values, compressed=False):
    data = values.astype("<u2").tobytes()
    data = zlib.compress(data) if compressed else data
    tags = {256: 16, 257: 16, 258: 16, 259: 8 if compressed else 1, 262: 2, 273: 200, 277: 3}
    tags |= {278: 16, 279: len(data)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return (b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries).ljust(200, b"\0") + data


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("write", [colour_png, colour_tiff, lambda v: colour_tiff(v, True)])
def test_deep_colour_keeps_its_levels(bits, write):
    colours = np.dstack([RAMP, RAMP.T, 255 - RAMP])
    assert (np.asarray(read_image(write((colours * (2**bits - 1) / 255).round()))) == colours).all()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_a_colour_profile_is_applied(mode):
    """In a profile with its red and blue primaries swapped, stored red is blue."""
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"temp").replace(b"bXYZ", b"rXYZ").replace(b"temp", b"bXYZ")
    swapped += bytes(2_000_000 * (mode == "RGBA"))  # more than Pillow accepts in a PNG
    Image.new(mode, (4, 4), (200, 0, 0)).save(file := io.BytesIO(), "PNG", icc_profile=swapped)
    image = read_image(file)
    assert image.getpixel((0, 0)) == pytest.approx((0, 0, 200), abs=2)
    assert read_image(image).tobytes() == image.tobytes()


def test_every_form_of_an_image_gives_the_same_pixels(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(6, 5, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    data, tensor = path.read_bytes(), torch.tensor(pixels).permute(2, 0, 1)
    with path.open("rb") as file:
        forms = [path, str(path), data, bytearray(data), io.BytesIO(data), file, file]
        forms += [pixels, pixels / 255, pixels.astype(float), pixels.astype(int), tensor]
        for form in [*forms, (tensor / 255).requires_grad_(), Image.open(path)]:
            [source] = as_sources(form)
            assert (np.asarray(read_image(source)) == pixels).all()
    assert len(as_sources(np.stack([pixels] * 4))) == len(as_sources(np.array([path] * 4))) == 4


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"secret words", "not an image"),
        (io.StringIO("words"), "opened as text"),
        (np.zeros((8, 8, 7)), "This one is"),
        (np.full((8, 8, 3), -2.0), "normalised"),
        (None, "not NoneType"),
    ],
)
def test_other_things_are_refused_by_their_cause(source, cause):
    with pytest.raises(PdmlError, match=f"^The image: .*{cause}") as error:
        read_image(source)
    assert "secret" not in str(error.value)


def test_the_brightness_of_a_deep_image_never_jumps():
    peaks = np.geomspace(255, 65535, 560).round()  # 1% apart
    ramps = [Image.fromarray((RAMP / 255 * peak).astype(np.uint16)) for peak in peaks]
    means = [np.asarray(read_image(ramp)).mean() for ramp in ramps]
    assert np.abs(np.diff(np.log(means))).max() < 0.04


def test_white_lines_on_transparency_stay_visible():
    image = Image.new("RGBA", (32, 32))
    image.paste("white", (4, 4, 28, 6))
    assert sorted(read_image(image).getcolors()) == [(48, (255,) * 3), (976, (128,) * 3)]
    image.paste("red", (4, 8, 28, 10))
    assert read_image(image).getpixel((0, 0)) == (255,) * 3


@pytest.mark.parametrize(("mode", "value"), [("L", 64), ("LA", (64, 255))])
def test_a_grey_profile_is_applied(mode, value):
    """With a gamma of 1.8, 64 is 8.3% of white, which sRGB writes as about 82."""
    white = struct.pack(">3i", 63190, 65536, 54061)
    header = struct.pack(">I4xI12s12x4s28x", 192, 0x2100000, b"mntrGRAYXYZ ", b"acsp") + white
    tags = struct.pack(">I4sII4sII", 2, b"wtpt", 156, 20, b"kTRC", 176, 14)
    curve = b"curv" + struct.pack(">4xIH2x", 1, round(1.8 * 256))
    profile = header.ljust(128, b"\0") + tags + b"XYZ \0\0\0\0" + white + curve
    Image.new(mode, (4, 4), value).save(file := io.BytesIO(), "PNG", icc_profile=profile)
    assert read_image(file).getpixel((0, 0)) == pytest.approx((82,) * 3, abs=1)


def test_strips_give_the_same_pixels_as_the_whole(monkeypatch):
    rgba = Image.fromarray(np.random.default_rng(0).integers(256, size=(16, 16, 4), dtype=np.uint8))
    sources = [rgba, rgba.convert("P"), Image.fromarray((RAMP * 9).astype(np.uint16))]
    sources.append(colour_png(np.dstack([RAMP * 9] * 3)))
    whole = [read_image(source).tobytes() for source in sources]
    monkeypatch.setattr(colour, "_STRIP", 16 * 3)
    assert [read_image(source).tobytes() for source in sources] == whole
