"""Finding and reading sources."""

import io
import json
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import oracles
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from support import SAMPLES, cli, noise, process, read, save, save_all, tree

import imnorm

PICTURE = noise((9, 11, 3)) // 2 + 10
ODD_NAMES = [
    "a b.png",
    "new\nline.png",
    "-dash.png",
    "[x](y).png",
    "a.b.c.PNG",
    os.fsdecode(b"caf\xe9.png"),
    "é.png",
]


def listed_sources(stem):
    return [json.loads(line)["source"] for line in Path(f"{stem}.files.jsonl").read_text().splitlines()]


def test_every_sample_image_is_equalized():
    cli("equalize", SAMPLES, "-o", "out")
    names = {path.name for path in SAMPLES.iterdir()} - {"README.md"}
    assert set(tree("out")) == names
    for name in names:
        before, after = read(SAMPLES / name), read(f"out/{name}")
        assert (after.shape, after.dtype) == (before.shape, before.dtype)


def test_a_recipe_on_the_samples_agrees_with_the_formulas():
    cli("run", "gcn | lcn --window 9 --floor 0.1", SAMPLES, "-o", "out")
    for name in ("microaneurysms.png", "text.png", "astronaut_16bit.png"):
        x = np.atleast_3d(read(SAMPLES / name))[None]
        exact = oracles.lcn(oracles.gcn(x)[:, :64], 9, floor=0.1)[0, :60]
        assert_allclose(np.load(f"out/{name[:-4]}.npy")[:60], exact, atol=1e-4)


def test_folders_are_sorted_by_path_component():
    names = ["a/z.png", "a b/a.png", "a.png", "b/c/d.png", "b/d.png"]
    for name in reversed(names):
        save(f"in/{name}", PICTURE)
    cli("gcn", "in", "-o", "x.npy")
    assert listed_sources("x") == names


def test_clutter_is_skipped_and_counted():
    save("in/a.png", PICTURE)
    for name in (".DS_Store", "._a.png", "Thumbs.db", "labels.txt", "notes"):
        Path("in", name).write_bytes(b"clutter")
    report = cli("minmax", "in", "-o", "out", "--json").json
    assert (report["written"], report["skipped"], report["failed"]) == (1, 5, [])


def test_an_image_that_cannot_be_decoded_is_a_failure_not_clutter():
    save("in/a.png", PICTURE)
    Path("in/b.avif").write_bytes(b"\0\0\0\x18ftypavif")
    assert "in/b.avif" in cli("minmax", "in", "-o", "out", status=1).err


def test_odd_names_survive():
    for name in ODD_NAMES:
        save(Path("in", name), PICTURE)
    process("minmax", "in", "-o", "out")
    assert sorted(tree("out")) == sorted(ODD_NAMES)
    process("minmax", "in", "-o", "out", "--resume")
    process(
        "gcn",
        "--files-from",
        "-",
        "-0",
        "-o",
        "x.npy",
        stdin=b"".join(b"in/%s\0" % os.fsencode(name) for name in ODD_NAMES),
    )
    assert listed_sources("x") == ODD_NAMES


def test_a_name_stays_text():
    name = os.fsdecode(b"in/\x1b[31m\xff\n.png")
    os.mkdir("in")
    Path(name).write_bytes(b"junk")
    outcome = process("minmax", "in", "-o", "out", "--json", status=1)
    assert "\x1b" not in outcome.err and r"\x1b[31m" in outcome.err
    assert outcome.json["failed"][0]["source"] == name


def test_symlink_loops_end():
    save("in/deep/a.png", PICTURE)
    os.symlink("..", "in/deep/up")
    os.symlink("self", "in/self")
    cli("minmax", "in", "-o", "out")
    assert list(tree("out")) == ["deep/a.png"]


def test_an_output_folder_inside_the_input_is_not_read_back():
    save("in/a.png", PICTURE)
    for _ in range(2):
        cli("minmax", "in", "-o", "in/out", "--overwrite")
    assert list(tree("in")) == ["a.png", "out/a.png"]


def test_a_stack_inside_the_input_is_not_read_back():
    save_all("in/cats", [PICTURE] * 2)
    cli("gcn", "in", "-o", "in/x.npy")
    assert "same file" in cli("gcn", "in", "-o", "in/x.npy", "--overwrite", status=2).err
    assert np.load("in/x.npy").shape == (2, 9, 11, 3)


@pytest.mark.parametrize(
    "text",
    ["in/a.png\nin/b/c.png", "in/a.png\r\n\r\nin/b/c.png\r\n", "\ufeffin/a.png \n \n ./in/b/c.png\n\n"],
)
def test_file_lists(text):
    save("in/a.png", PICTURE), save("in/b/c.png", PICTURE), save("in/unlisted.png", PICTURE)
    Path("list.txt").write_bytes(text.encode())
    cli("minmax", "--files-from", "list.txt", "-o", "out")
    assert list(tree("out")) == ["a.png", "b/c.png"]


def test_a_missing_listed_file_is_named_and_the_rest_are_done():
    save("in/a.png", PICTURE)
    outcome = cli("minmax", "--files-from", "-", "-o", "out", stdin="in/gone.png\nin/a.png\n", status=1)
    assert "in/gone.png" in outcome.err and list(tree("out")) == ["a.png"]


def test_pipes():
    first = process("minmax", "-", "-o", "-", stdin=save("a.png", PICTURE).read_bytes()).out
    process("gamma", "--gamma", "0.8", "-", "-o", "b.png", stdin=first)
    assert_array_equal(read("b.png"), imnorm.gamma(imnorm.minmax(PICTURE), gamma=0.8))
    numbers = process("gcn", "-", "-o", "-", stdin=first).out
    assert_array_equal(
        read(process("clip", "-1", "1", "-", "-o", "-", stdin=numbers).out), read(numbers).clip(-1, 1)
    )


def test_content_decides_the_format():
    os.mkdir("in")
    Path("in/a.jpg").write_bytes(save("a.png", PICTURE).read_bytes())
    cli("minmax", "in", "-o", "out")
    assert_array_equal(read("out/a.jpg"), imnorm.minmax(PICTURE))


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif", ".bmp", ".gif", ".webp", ".ppm", ".npy"])
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_cut_file_fails_alone(suffix, kept):
    paths = [save(f"in/{name}{suffix}", noise((40, 40, 3))) for name in "abcde"]
    paths[2].write_bytes(paths[2].read_bytes()[: int(kept * paths[2].stat().st_size)])
    for flags, status, written in ([], 1, "abde"), (["--on-error", "skip"], 0, "abde"):
        outcome = cli("minmax", "in", "-o", f"out{status}", *flags, status=status)
        assert f"in/c{suffix}" in outcome.err
        assert list(tree(f"out{status}")) == [name + suffix for name in written]
    cli("minmax", "in", "-o", "stopped", "--on-error", "stop", status=1)
    assert f"e{suffix}" not in tree("stopped")


def test_too_many_pixels_are_refused_from_the_header():
    data = bytearray(save("a.png", PICTURE).read_bytes())
    data[16:24] = struct.pack(">II", 50_000, 50_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    Path("huge.png").write_bytes(data)
    assert "--max-pixels" in cli("minmax", "huge.png", "-o", "out.png", status=1).err
    assert "more than 50 pixels" in cli("minmax", "a.png", "-o", "out.png", "--max-pixels", 50, status=1).err


def test_an_absurd_array_is_refused_from_the_header():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (2**40, 3, 8, 8)}
    )
    Path("x.npy").write_bytes(header.getvalue())
    assert "limit" in cli("gcn", "x.npy", "-o", "y.npy", status=1).err


def test_alpha_is_carried_and_never_measured():
    save("a.png", np.uint8([[[10, 20, 30, 128], [40, 50, 60, 255]]]))
    cli("minmax", "a.png", "-o", "b.png")
    assert read("b.png").tolist() == [[[0, 51, 102, 128], [153, 204, 255, 255]]]
    cli("gcn", "a.png", "-o", "b.npy")
    assert np.load("b.npy").shape == (1, 2, 3)


def test_16_bit_colour_is_read_whole():
    save("a.png", np.uint16([[[1000, 2000, 40000]]]))
    assert cli("stats", "a.png", "--json").json["mean"] == [1000, 2000, 40000]


def test_a_rotated_photograph_comes_out_upright_with_its_metadata():
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "Maker"})
    save("a.jpg", noise((16, 32, 3)), exif=exif, dpi=(300, 300))
    cli("minmax", "a.jpg", "-o", "b.jpg")
    cli("minmax", "a.jpg", "-o", "c.jpg", "--strip")
    kept, stripped = Image.open("b.jpg"), Image.open("c.jpg")
    assert kept.size == stripped.size == (16, 32)
    assert (kept.getexif().get(0x0112, 1), kept.getexif()[0x010F], kept.info["dpi"]) == (
        1,
        "Maker",
        (300, 300),
    )
    assert not stripped.getexif()


def test_a_geotiff_keeps_its_tags_and_its_nodata():
    tags = [(33550, "d", 3, (30.0, 30.0, 0.0)), (33922, "d", 6, (0, 0, 0, 5, 9, 0)), (42113, "s", 0, "-9999")]
    save("a.tif", np.int16([[-9999, 100, 300]]), extratags=tags)
    cli("minmax", "a.tif", "-o", "b.tif")
    cli("resize", "6x2", "a.tif", "-o", "c.tif")
    with tifffile.TiffFile("b.tif") as kept, tifffile.TiffFile("c.tif") as resized:
        assert kept.asarray().tolist() == [[-9999, 0, 32767]]
        assert (kept.pages[0].tags[33550].value, kept.pages[0].nodata) == ((30, 30, 0), -9999)
        assert resized.pages[0].tags[33550].value == (15, 15, 0)


@pytest.mark.parametrize("scope", ["image", "stack"])
def test_stacks(scope):
    stack = (noise((5, 8, 9), np.uint16) // np.arange(1, 6)[:, None, None]).astype(np.uint16)
    save("in/a.tif", stack), save("in/b.tif", stack // 2)
    cli("minmax", "in", "-o", "out", "--scope", scope)
    exact = oracles.minmax(stack[..., None], (0, 65535), "image" if scope == "image" else "dataset")
    oracles.assert_stored(read("out/a.tif"), exact[..., 0])
    cli("minmax", "in", "-o", "pages", "--scope", scope, "--format", "png")
    assert_array_equal([read(f"pages/a/{page:04}.png") for page in range(5)], read("out/a.tif"))
    assert "5 pages" in cli("minmax", "in/a.tif", "-o", "one.png", status=1).err


@pytest.mark.parametrize("suffix", [".gif", ".webp"])
def test_an_animation_keeps_every_frame(suffix):
    frames = [Image.fromarray(noise((8, 8), seed=seed) // 2) for seed in range(3)]
    frames[0].save(f"a{suffix}", save_all=True, append_images=frames[1:], duration=70, lossless=True)
    cli("minmax", f"a{suffix}", "-o", "out")
    result = Image.open(f"out/a{suffix}")
    assert result.n_frames == 3
    result.seek(2)
    assert_array_equal(result.convert("L"), imnorm.minmax(frames[2]))


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "uint32", "float16", "float32", "float64"])
def test_many_channels_and_every_type(dtype):
    x = noise((6, 7, 6), dtype)
    save("a.tif", x, planarconfig="contig")
    cli("minmax", "a.tif", "-o", "b.tif")
    found = read("b.tif")
    assert found.dtype == dtype
    oracles.assert_stored(
        found, oracles.minmax(x[None], (0, 1 if "float" in dtype else np.iinfo(dtype).max))[0], 1e-3
    )


def test_a_folder_of_masks():
    save("in/a.png", np.uint8([[0, 10, 20, 99]])), save("in/b.png", np.uint8([[0, 10, 20, 99]]))
    save("masks/a.tif", np.uint8([[0, 1, 1, 0]]))
    assert "in/b.png" in cli("minmax", "in", "-o", "out", "--mask", "masks", status=1).err
    assert read("out/a.png").tolist() == [[0, 0, 255, 255]]


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((5, 6, 3), "hwc"),
        ((2, 7, 5, 5), "nchw"),
        ((2, 3, 4, 4), "nchw"),
        ((2, 5, 6, 3), "nhwc"),
        ((2, 5, 5, 7), "nhwc"),
        ((5, 6), None),
        ((3, 6, 7), None),
        ((2, 5, 5, 5), None),
    ],
)
def test_an_array_has_an_evident_layout_or_is_asked_for_one(shape, layout):
    save("x.npy", noise(shape, np.float32))
    outcome = cli("gcn", "x.npy", "-o", "y.npy", status=0 if layout else 2)
    assert (f"layout {layout}" if layout else "--layout") in outcome.err
    assert not layout or np.load("y.npy").shape == shape


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_small_files_that_are_decoded_ahead_come_out_as_each_does_alone(suffix):
    shapes = [(40, 30, 3), (40, 30, 3), (31, 57), (800, 900, 3), (900, 1400, 3), (20, 20, 3), (9, 8, 3)]
    save_all("in", [noise(shape, seed=seed) // 8 + 30 for seed, shape in enumerate(shapes)], suffix)
    *whole, broken, last = sorted(Path("in").iterdir())
    broken.write_bytes(broken.read_bytes()[:-40])
    assert broken.name in cli("minmax", "in", "-o", "together", status=1).err
    for path in [*whole, last]:
        cli("minmax", path, "-o", f"alone/{path.name}")
        assert Path("together", path.name).read_bytes() == Path("alone", path.name).read_bytes()
    assert not Path("together", broken.name).exists()
