"""OME-Zarr stores, which the zarr library makes and reads back here."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from support import cli, noise, save, tree

from imnorm.io import formats, staged_stores

VERSIONS = pytest.mark.parametrize("version", ["0.4", "0.5"])
TYPES = {"t": "time", "c": "channel"}
UNITS = {"t": "second", "z": "micrometer", "y": "micrometer", "x": "micrometer"}
SCALES = {"t": 30.0, "c": 1.0, "z": 2.0, "y": 0.5, "x": 0.25}
STARTS = {"t": 0.0, "c": 0.0, "z": 7.0, "y": 100.0, "x": -20.0}
VALUES = noise((2, 2, 3, 6, 7), np.uint16) // np.array([64, 2], np.uint16)[:, None, None, None]
PLANE = noise((6, 7)) // 2


def describe(group, version, own):
    group.attrs.update({"ome": {"version": version, **own}} if version == "0.5" else own)


def own_of(group):
    return group.attrs.get("ome") or dict(group.attrs)


def make(path, values=PLANE, version="0.5", axes=None, shift=0, **options):
    """A store whose second level is wrong, so that using it would show."""
    axes = axes or "tczyx"[-values.ndim :]
    group = zarr.open_group(str(path), mode="w", zarr_format=2 if version == "0.4" else 3)
    group.create_array("full", data=values, **options)
    group.create_array("half", data=np.ones_like(values[..., ::2, ::2]))
    moves = [
        {"type": "scale", "scale": [SCALES[axis] for axis in axes]},
        {"type": "translation", "translation": [STARTS[axis] + shift * (axis == "x") for axis in axes]},
    ]
    multiscale = {
        "name": "cells",
        "axes": [
            {"name": axis, "type": TYPES.get(axis, "space"), **({"unit": UNITS[axis]} if axis != "c" else {})}
            for axis in axes
        ],
        "datasets": [{"path": name, "coordinateTransformations": moves} for name in ("full", "half")],
    }
    own = {"multiscales": [{**multiscale, **({"version": "0.4"} if version == "0.4" else {})}]}
    if "c" in axes:
        own["omero"] = {
            "channels": [{"label": "DAPI", "color": "0000FF"}, {"label": "GFP", "color": "00FF00"}]
        }
    describe(group, version, own)
    group.attrs["lab"] = "B2"
    return group


def level(path, number=0):
    group = zarr.open_group(str(path), mode="r")
    return group[own_of(group)["multiscales"][0]["datasets"][number]["path"]][...]


def multiscale_of(path):
    return own_of(zarr.open_group(str(path), mode="r"))["multiscales"][0]


def moves_of(path, number=0):
    scale, translation = multiscale_of(path)["datasets"][number]["coordinateTransformations"]
    return scale["scale"], translation["translation"]


def stretched(values, axis=None):
    low, high = values.min(axis, keepdims=True), values.max(axis, keepdims=True)
    return (values - low) / (high - low).astype(float) * np.iinfo(values.dtype).max


def assert_stretched(result, values, axis=None):
    assert (result.shape, result.dtype) == (values.shape, values.dtype)
    np.testing.assert_allclose(result, stretched(values, axis), rtol=0, atol=0.51)


@VERSIONS
def test_a_store_comes_back_as_the_same_kind_of_store(version):
    source = make("in/a.ome.zarr", VALUES, version, chunks=(1, 2, 2, 4, 4))
    report = cli("minmax", "in", "-o", "out", "--scope", "stack", "--per", "channel", "--json").json
    assert (report["written"], report["skipped"], report["notices"]) == (1, 0, [])
    assert_stretched(level("out/a.ome.zarr"), VALUES, (0, 2, 3, 4))
    result = zarr.open_group("out/a.ome.zarr", mode="r")
    assert (result.metadata.zarr_format, result.attrs["lab"]) == (source.metadata.zarr_format, "B2")
    before, after = multiscale_of("in/a.ome.zarr"), multiscale_of("out/a.ome.zarr")
    assert (after["axes"], after["name"]) == (before["axes"], "cells")
    assert (own_of(result).get("version") or after["version"]) == version
    assert moves_of("out/a.ome.zarr") == moves_of("in/a.ome.zarr")
    assert moves_of("out/a.ome.zarr", 1) == ([30, 1, 2, 1, 0.5], [0, 0, 7, 100.25, -19.875])
    shown = [
        (each["label"], each["color"], each["window"]["end"]) for each in own_of(result)["omero"]["channels"]
    ]
    assert shown == [("DAPI", "0000FF", 65535), ("GFP", "00FF00", 65535)]


def test_channels_are_measured_apart_and_can_be_picked():
    make("a.zarr", VALUES, chunks=(1, 1, 1, 6, 7), shards=(1, 2, 3, 6, 7))
    np.testing.assert_allclose(cli("stats", "a.zarr/", "--json").json["mean"], VALUES.mean((0, 2, 3, 4)))
    cli("clip", "0", "65535", "a.zarr", "--channels", "GFP", "-o", "b.zarr")
    np.testing.assert_array_equal(level("b.zarr"), VALUES[:, 1:])
    assert [each["label"] for each in own_of(zarr.open_group("b.zarr"))["omero"]["channels"]] == ["GFP"]


def test_plain_numbers_stay_a_store():
    make("in/a.zarr")
    cli("zscore", "in", "-o", "out")
    np.testing.assert_allclose(level("out/a.zarr"), (PLANE - PLANE.mean()) / PLANE.std(), atol=1e-5)


def test_the_pyramid_is_made_of_means_across_the_seams_of_its_pieces():
    values = noise((1027, 2051), np.float32)
    values[:2, :2], values[2, 2] = np.nan, np.nan
    make("a.zarr", values)
    cli("clip", "0", "1", "a.zarr", "-o", "b.zarr")
    assert len(multiscale_of("b.zarr")["datasets"]) == 5
    for number in range(1, 5):
        larger = level("b.zarr", number - 1)
        even = np.pad(larger.astype(float), [(0, side % 2) for side in larger.shape], constant_values=np.nan)
        squares = np.ma.masked_invalid(even).reshape(len(even) // 2, 2, -1, 2)
        np.testing.assert_allclose(level("b.zarr", number), squares.mean((1, 3)).filled(np.nan), rtol=1e-6)


def test_a_resize_changes_the_physical_sizes():
    make("a.zarr", noise((8, 8)))
    cli("resize", "4x4", "a.zarr", "-o", "b.zarr")
    assert moves_of("b.zarr") == ([1, 0.5], [100.25, -19.875])


def test_ome_tiff_goes_there_and_back():
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    metadata = {"axes": "TZCYX", "Channel": {"Name": ["DAPI", "GFP"]}, **sizes}
    tifffile.imwrite("a.ome.tif", VALUES.swapaxes(1, 2), photometric="minisblack", metadata=metadata)
    cli("clip", "0", "65535", "a.ome.tif", "-o", "a.zarr")
    np.testing.assert_array_equal(level("a.zarr"), VALUES)
    assert moves_of("a.zarr")[0] == [1, 1, 2, 0.5, 0.25]
    assert multiscale_of("a.zarr")["axes"][-1]["unit"] == "micrometer"
    cli("clip", "0", "65535", "a.zarr", "-o", "b.ome.tif")
    with tifffile.TiffFile("b.ome.tif") as file:
        series, pixels = file.series[0], tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        np.testing.assert_array_equal(series.asarray().transpose([*map(series.axes.index, "TCZYX")]), VALUES)
    assert (pixels["PhysicalSizeX"], [each["Name"] for each in pixels["Channel"]]) == (0.25, ["DAPI", "GFP"])


def test_the_positions_of_an_ome_tiff_become_a_series():
    with tifffile.TiffWriter("a.ome.tif") as file:
        for position in VALUES:
            file.write(position, photometric="minisblack", metadata={"axes": "CZYX"})
    cli("clip", "0", "65535", "a.ome.tif", "-o", "a.zarr")
    cli("clip", "0", "65535", "a.zarr", "-o", "b.zarr")
    assert own_of(zarr.open_group("b.zarr/OME"))["series"] == ["0", "1"]
    np.testing.assert_array_equal([level(f"b.zarr/{number}") for number in (0, 1)], VALUES[:, None])


def test_a_photograph_becomes_a_store_where_a_folder_can_go():
    save("a.png", picture := noise((6, 7, 3)))
    cli("clip", "0", "255", "a.png", "-o", "out", "--format", "zarr")
    np.testing.assert_array_equal(level("out/a.zarr"), picture.transpose(2, 0, 1))
    assert "is a folder" in cli("minmax", "a.png", "-o", "-", "--format", "zarr", status=1).err


@VERSIONS
def test_the_images_of_a_plate_are_positions(version):
    plate = zarr.open_group("p.zarr", mode="w", zarr_format=2 if version == "0.4" else 3)
    describe(plate, version, {"plate": {"wells": [{"path": "A/1"}, {"path": "B/2"}]}})
    for number, well in enumerate(["A/1", "B/2"]):
        describe(plate.create_group(well), version, {"well": {"images": [{"path": "0"}]}})
        make(f"p.zarr/{well}/0", VALUES[number], version, shift=50 * number)
    cli("minmax", "p.zarr", "-o", "q.zarr", "--scope", "stack", "--per", "channel")
    result = zarr.open_group("q.zarr", mode="r")
    for number, well in enumerate(["A/1", "B/2"]):
        assert_stretched(level(f"q.zarr/{well}/0"), VALUES[number], (1, 2, 3))
        assert moves_of(f"q.zarr/{well}/0") == moves_of(f"p.zarr/{well}/0")
        assert (own_of(result[well]), own_of(result)) == (own_of(plate[well]), own_of(plate))
    assert "never replaced" in cli("minmax", "p.zarr/A/1/0", "-o", "p.zarr", "--overwrite", status=2).err
    make("p.zarr/B/2/0", PLANE, version)
    assert "such as p.zarr/B/2/0" in cli("stats", "p.zarr", status=1).err
    assert cli("stats", "p.zarr/B/2/0", "--json").json["mean"] == [PLANE.mean()]


def test_label_images_that_are_left_behind_are_named():
    make("a.zarr").create_group("labels")
    assert "label images" in cli("minmax", "a.zarr", "-o", "b.zarr").err
    assert not cli("stats", "a.zarr", "--json").json["notices"]


def test_a_series_xml_that_is_left_behind_is_named():
    series = zarr.create_group("a.zarr", attributes={"ome": {"version": "0.5", "bioformats2raw.layout": 3}})
    series.create_group("OME")
    make("a.zarr/0")
    assert "METADATA" not in cli("minmax", "a.zarr", "-o", "b.zarr").err
    Path("a.zarr/OME/METADATA.ome.xml").write_text("<OME/>")
    assert "METADATA.ome.xml" in cli("minmax", "a.zarr", "-o", "c.zarr").err


def test_a_second_pyramid_that_is_not_read_is_named():
    group = make("a.zarr")
    own = dict(group.attrs["ome"])
    group.attrs["ome"] = own | {"multiscales": own["multiscales"] * 2}
    assert "only the first is read" in cli("stats", "a.zarr").err


def test_a_place_on_the_map_that_a_store_cannot_hold_is_named():
    rasterio = pytest.importorskip("rasterio")
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 500000, 0, -30, 4100000)}
    with rasterio.open("a.tif", "w", "GTiff", 8, 8, 1, dtype="uint8", **place) as scene:
        scene.write(noise((1, 8, 8)))
    assert "place on the map" in cli("minmax", "a.tif", "-o", "b.zarr").err


def test_a_store_is_one_input():
    make("in/cats/a.zarr")
    make("in/dogs/no_suffix", version="0.4")
    zarr.create_array("in/dogs/plain.zarr", data=PLANE)
    report = cli("minmax", "in", "-o", "out", "--json").json
    assert (report["written"], report["skipped"]) == (2, 1) and "plain Zarr" in report["notices"][0]
    assert_stretched(level("out/dogs/no_suffix.zarr"), PLANE)
    assert "OME-Zarr's attributes" in cli("stats", "in/dogs/plain.zarr", status=1).err
    assert cli("stats", "--files-from", "-", "--json", stdin="in/cats/a.zarr\n").json["images"] == 1
    save("in/thumbnail.png", PLANE)
    assert "2 OME-Zarr files beside other images" in cli("stats", "in").err
    assert cli("stats", "in", "--include", "cats", "--json").json["images"] == 1


@pytest.mark.parametrize(
    ("version", "name", "content"),
    [
        ("0.5", "full/c/0/0", b"short"),
        ("0.4", "full/0.0", b""),
        ("0.5", "zarr.json", b'{"attributes": {"om'),
        ("0.4", ".zattrs", b'{"multiscales": [{}]}'),
        ("0.5", "full/zarr.json", None),
    ],
)
def test_a_damaged_store_spares_the_others(version, name, content):
    make("in/a.zarr", version=version)
    make("in/b.zarr", version=version)
    os.remove(f"in/a.zarr/{name}")
    if content is not None:
        Path(f"in/a.zarr/{name}").write_bytes(content)
    assert "in/a.zarr: damaged or incomplete OME-Zarr" in cli("minmax", "in", "-o", "out", status=1).err
    assert [name for name in os.listdir("out") if "resume" not in name] == ["b.zarr"]


def test_what_cannot_be_honoured_is_refused():
    make("a.zarr", VALUES[0, 0], axes="xyz")
    assert "its axes are x, y, z" in cli("stats", "a.zarr", status=1).err
    group = make("b.zarr", version="0.4")
    group.attrs["multiscales"] = [{**group.attrs["multiscales"][0], "version": "0.3"}]
    assert "OME-Zarr 0.3" in cli("stats", "b.zarr", status=1).err
    make("c.zarr")
    assert "--max-pixels" in cli("stats", "c.zarr", "--max-pixels", "10", status=1).err


def test_without_the_extra_it_is_named(monkeypatch):
    make("in/a.zarr")
    save("in/b.png", PLANE)
    monkeypatch.setattr(formats.importlib.util, "find_spec", lambda name: None)
    for cached in ("lack", "_reader", "_write"):
        monkeypatch.setitem(vars(formats.ZARR), cached, None)
        del vars(formats.ZARR)[cached]
    assert "'zarr' extra" in cli("minmax", "in", "-o", "out").err
    assert "'zarr' extra" in cli("stats", "in/a.zarr", status=1).err
    assert "'zarr' extra" in cli("minmax", "in/b.png", "-o", "b.zarr", status=2).err


@pytest.mark.parametrize(("source", "output"), [("in", "out"), ("in/a.zarr", "out/a.zarr")])
def test_a_store_is_replaced_only_when_asked_and_then_wholly(source, output):
    make("in/a.zarr")
    make("out/a.zarr", VALUES, "0.4")
    before = tree("out")
    assert "--overwrite" in cli("minmax", source, "-o", output, status=2).err
    assert "--overwrite" in cli("minmax", source, "-o", output, "--resume", status=None).err
    assert tree("out") == before
    cli("minmax", source, "-o", output + "/", "--overwrite")
    assert sorted(os.listdir("out/a.zarr")) == ["0", "1", "zarr.json"]
    assert not [name for name in os.listdir("out") if name.endswith(".tmp")]
    whole = tree("out")
    Path("out/a.zarr/0/c/0/0").write_bytes(b"")  # As a power cut leaves it.
    cli("minmax", source, "-o", output, "--resume")
    assert tree("out") == whole
    assert "never replaced" in cli("minmax", source, "-o", source, "--overwrite", status=2).err


def test_a_folder_of_the_users_own_is_never_replaced():
    make("in/a.zarr")
    save("out/a.zarr/photo.png", PLANE)
    assert "is a folder" in cli("minmax", "in", "-o", "out", "--overwrite", status=2).err
    assert list(tree("out")) == ["a.zarr/photo.png"]


def test_a_failure_half_way_leaves_the_older_store():
    make("a.zarr", VALUES, chunks=(1, 1, 1, 6, 7))
    shutil.copytree("a.zarr", "out/b.zarr")
    before = tree("out")
    Path("a.zarr/full/c/1/1/2/0/0").write_bytes(b"short")
    cli("minmax", "a.zarr", "-o", "out/b.zarr", "--overwrite", status=1)
    assert (tree("out"), os.listdir("out")) == (before, ["b.zarr"])


def fetched(bucket, prefix):
    names = (name for name in bucket.find(f"bucket/{prefix}") if ".imnorm-resume" not in name)
    return {name.removeprefix(f"bucket/{prefix}/"): bucket.cat_file(name) for name in names}


@VERSIONS
def test_stores_live_in_a_bucket(bucket, version):
    make("in/a [1].zarr", version=version, chunks=(3, 7), shards=(6, 7) if version == "0.5" else None)
    bucket.pipe({f"bucket/{version}/in/{name}": data for name, data in tree("in").items()})
    source, output = f"s3://bucket/{version}/in", f"s3://bucket/{version}/out"
    cli("minmax", "in", "-o", "out")
    cli("minmax", source, "-o", output)
    assert fetched(bucket, f"{version}/out") == tree("out")
    assert "--overwrite" in cli("minmax", source, "-o", output, status=2).err
    assert cli("minmax", source, "-o", output, "--resume", "--json").json["written"] == 0
    bucket.rm_file(f"bucket/{version}/out/a [1].zarr/{'zarr.json' if version == '0.5' else '.zattrs'}")
    assert cli("minmax", source, "-o", output, "--resume", "--json").json["written"] == 1
    source, output = f"{source}/a [1].zarr", f"{output}/a [1].zarr"
    bucket.pipe(f"bucket/{version}/out/a [1].zarr/9/0", b"stale")
    assert "--overwrite" in cli("minmax", source, "-o", output, status=2).err
    cli("minmax", source, "-o", output, "--overwrite")
    assert fetched(bucket, f"{version}/out") == tree("out")
    assert "never replaced" in cli("minmax", source, "-o", source, "--overwrite", status=2).err


def test_a_failed_upload_leaves_no_store(bucket, monkeypatch):
    make("a.zarr")
    each, seen = staged_stores._each, {}

    def failing(action, turns):
        if action.__name__ != "put":
            return each(action, turns)
        each(action, turns[:-1])
        seen.update(fetched(bucket, "failed"))
        raise OSError("the connection was lost")

    monkeypatch.setattr(staged_stores, "_each", failing)
    assert "connection was lost" in cli("minmax", "a.zarr", "-o", "s3://bucket/failed/b.zarr", status=1).err
    assert "b.zarr/0/c/0/0" in seen and "b.zarr/zarr.json" not in seen
    assert not fetched(bucket, "failed")


def refusing(monkeypatch, bucket, method, ending):
    """The bucket refuses this call for one file."""
    allowed = getattr(type(bucket), f"_{method}")

    async def call(self, source, target, *rest, **settings):
        if target.endswith(ending):
            raise OSError("the connection was lost")
        return await allowed(self, source, target, *rest, **settings)

    monkeypatch.setattr(type(bucket), f"_{method}", call)
    type(bucket).clear_instance_cache()  # An instance binds its methods when it is made.


@pytest.fixture
def replacing(bucket, tmp_path):
    """A command that replaces a store in a bucket, and a function that gives the bucket's files."""
    make("a.zarr")
    output = f"s3://bucket/{tmp_path.name}/b.zarr"
    cli("gamma", "--gamma", 2, "a.zarr", "-o", output)
    cli("minmax", "a.zarr", "-o", "new/b.zarr")
    yield ("minmax", "a.zarr", "-o", output, "--overwrite"), lambda: fetched(bucket, tmp_path.name)
    type(bucket).clear_instance_cache()


def test_a_failed_upload_leaves_the_older_store(bucket, replacing, monkeypatch):
    command, stored = replacing
    older = stored()
    refusing(monkeypatch, bucket, "put_file", "0/c/0/0")
    assert "connection was lost" in cli(*command, status=1).err
    assert stored() == older != tree("new")


def test_a_bucket_that_cannot_copy_gets_the_store_twice(bucket, replacing, monkeypatch):
    command, stored = replacing
    refusing(monkeypatch, bucket, "cp_file", "")
    cli(*command)
    assert stored() == tree("new")


def test_a_failed_swap_leaves_the_new_store_beside_and_says_where(bucket, replacing, monkeypatch):
    command, stored = replacing
    with monkeypatch.context() as patch:
        for method in ("cp_file", "put_file"):
            refusing(patch, bucket, method, "b.zarr/zarr.json")
        said = cli(*command, status=1).err
    (aside,) = {name.partition("/")[0] for name in stored()}
    assert f"/{aside}" in said
    assert {name.replace(aside, "b.zarr"): data for name, data in stored().items()} == tree("new")
    type(bucket).clear_instance_cache()
    cli(*command)
    assert stored() == tree("new")
