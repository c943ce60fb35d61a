import io
import re
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from pdml.core.errors import PdmlError
from pdml.images.reading import read_image

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


@pytest.fixture
def sideways(tmp_path):
    """Stored 40×20 with its left half red. Upright it is 20×40 with its top half red."""
    image = Image.new("RGB", (40, 20), BLUE)
    image.paste(RED, (0, 0, 20, 20))
    exif = Image.Exif()
    exif[0x0112] = 6
    image.save(tmp_path / "sideways.png", exif=exif)
    return tmp_path / "sideways.png"


def test_exif_rotation_is_applied_once_and_before_the_box(sideways):
    upright = read_image(sideways)
    assert upright.size == read_image(upright).size == (20, 40)
    assert read_image(sideways, (0, 20, 10, 40)).getcolors() == [(200, BLUE)]


def test_an_image_passed_in_is_left_as_it_was(sideways):
    with Image.open(sideways) as image:
        assert read_image(image).size == (20, 40)
        assert (image.size, image.getexif()[0x0112]) == ((40, 20), 6)


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("1", 1, "a.png", WHITE),
        ("L", 90, "a.png", (90, 90, 90)),
        ("LA", (0, 0), "a.png", WHITE),
        ("P", RED, "a.gif", RED),
        ("RGBA", (255, 0, 0, 128), "a.png", (255, 127, 127)),
        ("CMYK", (0, 255, 255, 0), "a.jpg", RED),
        ("I;16", 128 * 257, "a.png", (128, 128, 128)),
        ("I;16", 128 * 257, "a.pgm", (128, 128, 128)),
        ("F", 0.2, "a.tif", (51, 51, 51)),
    ],
)
def test_modes_look_as_in_a_viewer(tmp_path, mode, colour, name, expected):
    Image.new(mode, (8, 8), colour).save(tmp_path / name)
    assert read_image(tmp_path / name).getpixel((3, 3)) == expected


def test_a_transparent_palette_entry_is_white(tmp_path):
    Image.new("P", (4, 4), RED).save(tmp_path / "a.png", transparency=0)
    assert read_image(tmp_path / "a.png").getpixel((0, 0)) == WHITE


def test_a_broken_colour_profile_is_ignored(tmp_path):
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save(tmp_path / "a.jpg", icc_profile=b"junk")
    assert read_image(tmp_path / "a.jpg").getpixel((0, 0)) == RED


def test_a_box_may_overhang_a_little():
    assert read_image(Image.new("RGB", (100, 50)), (-1, 0, 102, 51)).size == (100, 50)


@pytest.mark.parametrize("box", [(10, 10, 10, 20), (30, 0, 20, 10), (0, 0, 50, 100)])
def test_bad_boxes_are_refused(box):
    with pytest.raises(PdmlError, match="empty or outside the 100×50 image"):
        read_image(Image.new("RGB", (100, 50)), box)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("gone.jpg", "no such file"),
        ("text.jpg", "not an image"),
        ("half.jpg", "truncated"),
        ("camera.NEF", "Convert it to JPEG"),
    ],
)
def test_bad_files_are_named_with_the_cause(tmp_path, name, cause):
    noise = np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "whole.jpg")
    (tmp_path / "half.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:1500])
    (tmp_path / "text.jpg").write_text("hello")
    Image.fromarray(noise).save(tmp_path / "camera.NEF", "TIFF")
    with pytest.raises(PdmlError, match=f"{name}: .*{cause}"):
        read_image(tmp_path / name)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("size", [(12_500, 12_500), (60_000, 60_000), (60_000_000, 1)])
def test_the_pixel_limit_is_checked_from_the_header(tmp_path, size):
    path = tmp_path / "huge.png"
    Image.new("L", (1, 1)).save(path)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", *size) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(PdmlError, match="150 megapixels"):
        read_image(path)


STORED = Image.fromarray(np.array([[10, 20, 30], [40, 50, 60]], np.uint8))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.webp", "a.heic"])
def test_every_format_is_turned_upright(tmp_path, orientation, name):
    exif, image = Image.Exif(), STORED.resize((48, 32), Image.Resampling.NEAREST)
    exif[0x0112] = orientation
    image.save(tmp_path / name, exif=exif.tobytes(), **({} if "tif" in name else {"quality": 100}))
    mirrored = np.fliplr(image) if orientation in (2, 4, 5, 7) else np.asarray(image)
    expected = np.rot90(mirrored, {3: 2, 4: 2, 5: 1, 6: 3, 7: 3, 8: 1}.get(orientation, 0))
    for source in (tmp_path / name, Image.open(tmp_path / name)):
        np.testing.assert_allclose(np.asarray(read_image(source), int)[..., 0], expected, atol=3)


def test_bad_exif_does_not_spoil_a_good_photograph(tmp_path):
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHII", 0x011A, 10, 1, 38)
    turned = b"II*\0" + struct.pack("<IH", 8, 2) + entries + struct.pack("<Iii", 0, -1, 0)
    for exif, size in [(turned, (2, 3)), (bytes(40), (3, 2))]:
        STORED.save(tmp_path / "a.jpg", exif=b"Exif\0\0" + exif, dpi=(72, 72))
        assert read_image(tmp_path / "a.jpg").size == size


def test_a_file_is_read_by_its_content(tmp_path):
    STORED.save(tmp_path / "a.HEIC", "JPEG")
    STORED.save(tmp_path / "b.dng", "PNG", icc_profile=bytes(2_000_000))
    STORED.save(tmp_path / "c.jpg", "HEIF")
    assert [read_image(path).size for path in tmp_path.iterdir()] == [(3, 2)] * 3


def saved(image, *arguments, **options):
    image.save(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    "kind", ["JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "HEIF"]
)
def test_the_documented_formats_are_read_and_obey_a_lower_limit(kind):
    data = saved(Image.new("RGB", (50, 40), RED), kind)
    assert read_image(data, max_pixels=2000).getpixel((5, 5)) == pytest.approx(RED, abs=3)
    with pytest.raises(PdmlError, match=r"limit of 0\.001 megapixels"):
        read_image(data, max_pixels=1000)


@pytest.mark.parametrize("kind", ["EPS", "TGA", "PCX", "ICO", "SGI", "DDS"])
def test_other_formats_are_not_decoded(kind):
    with pytest.raises(PdmlError, match="in a format that cannot be read"):
        read_image(saved(Image.new("RGB", (32, 32)), kind))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_may_lack_its_end_marker_but_no_rows(options):
    noise = np.random.default_rng(0).integers(256, size=(48, 32, 3), dtype=np.uint8)
    data = saved(Image.fromarray(noise), "JPEG", **options)
    assert read_image(data[:-2]).tobytes() == read_image(data).tobytes()
    restarts = [found.start() for found in re.finditer(b"\xff[\xd0-\xd7]", data)]
    for end in [len(data) - 10, len(data) - 100, *restarts]:
        with pytest.raises(PdmlError, match="truncated"):
            read_image(data[:end])


def test_long_text_in_a_png_is_skipped_and_its_orientation_kept():
    text, exif = PngImagePlugin.PngInfo(), Image.Exif()
    text.add_text("history", "a" * 2_000_000, zip=True)
    text.add_itxt("XML:com.adobe.xmp", "a" * 2_000_000, zip=True)
    exif[0x0112] = 6
    assert read_image(saved(STORED, "PNG", pnginfo=text, exif=exif)).size == (2, 3)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_large_transparent_png_takes_little_more_than_itself_and_the_result(tmp_path):
    Image.new("RGBA", (6000, 6000), (9, 9, 9, 99)).save(tmp_path / "a.png", compress_level=1)
    script = """
import re, sys
from pdml.images.reading import read_image
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
before = peak()
read_image(sys.argv[1])
print(peak() - before)
"""
    grown = int(subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.png"]))
    assert 1 < grown / (6000 * 6000 * 4) < 2.6
