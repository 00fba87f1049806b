"""Outputs that another library writes by their names, where an open file can be neither moved nor removed."""

import os
import shutil

import numpy as np
import pytest
from support import cli, noise, save

from imnorm import system

PICTURE = noise((64, 64))  # It has both ends, so minmax leaves it as it is.


@pytest.mark.parametrize("compression", [None, "deflate"])
def test_a_scene_is_replaced_by_bands(compression, monkeypatch):
    rasterio = pytest.importorskip("rasterio")
    from imnorm.io.codecs import geotiff_write

    values = np.tile(PICTURE, (1, 100, 100))
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5, 0, -30, 4)}
    layout = {"dtype": "uint8", "tiled": True, "compress": compression}
    with rasterio.open("猫.tif", "w", "GTiff", 6400, 6400, 1, **place, **layout) as scene:
        scene.write(values)
    save("out/猫.tif", PICTURE)
    checked, check = [], geotiff_write._check_whole  # Only a scene that GDAL writes in place is checked.
    monkeypatch.setattr(geotiff_write, "_check_whole", lambda path: checked.append(check(path)))
    cli("minmax", "猫.tif", "-o", "out/猫.tif", "--overwrite", "--memory", "32M")
    os.remove("猫.tif")
    assert checked and os.listdir("out") == ["猫.tif"]
    with rasterio.open("out/猫.tif") as result:
        assert result.transform == place["transform"]
        assert np.array_equal(result.read(), values)


def test_a_store_is_replaced():
    zarr = pytest.importorskip("zarr")
    cli("minmax", save("in.png", PICTURE), "-o", "猫.zarr")
    cli("minmax", save("in.png", PICTURE.T), "-o", "out/猫.zarr")
    cli("minmax", "猫.zarr", "-o", "out/猫.zarr", "--overwrite")
    shutil.rmtree("猫.zarr")
    assert os.listdir("out") == ["猫.zarr"]
    np.testing.assert_array_equal(zarr.open("out/猫.zarr", mode="r")["0"][...].squeeze(), PICTURE)


def test_no_path_in_a_store_leads_to_a_drive(monkeypatch):
    zarr = pytest.importorskip("zarr")
    monkeypatch.setattr(system, "WINDOWS", True)
    cli("minmax", save("in.png", PICTURE), "-o", "other.zarr")
    elsewhere = system.slashes(os.path.abspath("other.zarr")) if os.name == "nt" else "C:/other.zarr"
    well = {"version": "0.5", "well": {"images": [{"path": elsewhere}]}}
    zarr.open_group("in.zarr", mode="w").attrs["ome"] = well
    assert "it lists the path" in cli("minmax", "in.zarr", "-o", "out.zarr", status=1).err
