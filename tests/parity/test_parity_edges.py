"""Peers on real files, in longer recipes, at their awkward values, and on what they refuse."""

import shlex

import cv2
import numpy as np
import peer_formulas as formulas
import pytest
from parity_inputs import batches, pictures, reference, table
from PIL import Image, ImageOps
from skimage import exposure
from sklearn import decomposition, preprocessing
from support import SAMPLES, cli, noise, read, save, save_all

import imnorm

same = np.testing.assert_array_equal


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def stretched(x):
    return cv2.normalize(x, None, 0, np.iinfo(x.dtype).max, cv2.NORM_MINMAX)


@pytest.mark.parametrize(
    ("step", "name", "peer"),
    [
        ("minmax --like opencv", "brick.png", stretched),
        ("minmax --like opencv", "cell_16bit.tif", stretched),
        ("minmax --like skimage", "astronaut_16bit.png", exposure.rescale_intensity),
        ("minmax --like pillow", "chelsea.png", lambda x: ImageOps.autocontrast(Image.fromarray(x))),
        ("equalize --like opencv", "camera.png", cv2.equalizeHist),
        ("equalize --like torchvision", "chelsea.png", lambda x: ImageOps.equalize(Image.fromarray(x))),
        ("clahe", "text.png", lambda x: cv2.createCLAHE(2.0).apply(x)),
        ("clahe --clip 0", "camera.png", lambda x: cv2.createCLAHE(0.0).apply(x)),
        ("clahe --clip 900 --tiles 2x3", "cell_16bit.tif", lambda x: cv2.createCLAHE(900.0, (2, 3)).apply(x)),
        ("clahe --like opencv --bits 12", "cell_16bit.tif", lambda x: cv2.createCLAHE().apply(x)),
        (
            "clahe --color channel",
            "chelsea.png",
            lambda x: cv2.merge([cv2.createCLAHE(2.0).apply(plane) for plane in cv2.split(x)]),
        ),
        ("gamma --like skimage --gamma 2.2", "astronaut_16bit.png", lambda x: exposure.adjust_gamma(x, 2.2)),
    ],
)
def test_a_photograph_stays_a_picture_and_equals_the_peers(step, name, peer):
    cli(*step.split(), SAMPLES / name, "-o", "out")
    same(read(f"out/{name}"), np.asarray(peer(read(SAMPLES / name))), strict=True)


@pytest.mark.parametrize(
    ("step", "peer"),
    [
        ("minmax --like opencv", stretched),
        ("minmax --like skimage", exposure.rescale_intensity),
        ("minmax --like pillow", lambda x: ImageOps.autocontrast(Image.fromarray(x))),
        ("equalize --like opencv", cv2.equalizeHist),
        ("equalize --like skimage", exposure.equalize_hist),
        ("clahe --like opencv", lambda x: cv2.createCLAHE().apply(x)),
    ],
)
def test_small_images_that_travel_together_keep_their_own_statistics(step, peer):
    images = batches((7, 24, 20))(0)[0]
    cli(*step.split(), save_all("in", images), "-o", "out.npy")
    close(np.load("out.npy")[..., 0], [np.asarray(peer(image)) for image in images])


def test_a_peer_gets_and_gives_whole_levels_within_a_recipe():
    x = read(SAMPLES / "chelsea.png")
    recipe = "gray | minmax --like opencv --range 20 200 | equalize --like pillow | gamma --gamma 2 | rescale"
    cli("run", recipe, SAMPLES / "chelsea.png", "-o", "out.npy")
    middle = cv2.normalize(imnorm.gray(x)[..., 0], None, 20, 200, cv2.NORM_MINMAX)
    close(np.load("out.npy")[..., 0], (np.asarray(ImageOps.equalize(Image.fromarray(middle))) / 255) ** 2)


def test_opencv_makes_a_picture_of_plain_numbers():
    x = pictures("uint8")(0)[0]
    expected = cv2.normalize(imnorm.gcn(x), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    same(imnorm.fit("gcn | minmax --like opencv", x).apply(x), expected, strict=True)


def test_opencv_turns_16_bits_into_8():
    x = pictures("uint16")(0)[0]
    expected = cv2.normalize(x, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    same(imnorm.minmax(x, like="opencv", range=(0, 255), dtype="uint8"), expected, strict=True)


def test_opencv_keeps_the_type_for_a_unit_range_and_says_so():
    with pytest.warns(imnorm.Notice, match="--dtype float32"):
        same(imnorm.minmax(np.uint8([[0, 90, 200]]), like="opencv", range=(0, 1)), np.uint8([[0, 0, 1]]))


def test_opencv_loses_bright_16_bit_levels_to_float32():
    same(imnorm.minmax(np.uint16([[60000, 60001, 60003, 60007]]), like="opencv"), [[0, 9341, 28065, 65514]])


@pytest.mark.parametrize(
    ("like", "peer"),
    [
        ("opencv", stretched),
        ("skimage", exposure.rescale_intensity),
        ("pillow", lambda x: ImageOps.autocontrast(Image.fromarray(x))),
    ],
)
def test_every_level_between_many_pairs_of_ends(like, peer):
    ends = [(low, high) for low in range(0, 255, 9) for high in range(low, 256)]
    images = np.stack([np.clip(np.arange(256), *pair) for pair in ends]).astype(np.uint8)[:, None]
    same(imnorm.minmax(images, like=like, layout="nhw"), [np.asarray(peer(image)) for image in images])


def test_clahe_on_many_sizes_grids_and_limits():
    rng = np.random.default_rng(0)
    for _ in range(60):
        tiles, clip = tuple(map(int, rng.integers(1, 10, 2))), float(rng.uniform(0, 8))
        x = rng.normal(120, 25, rng.integers(9, 90, 2)).clip(0, 255).astype(np.uint8)
        same(imnorm.clahe(x, clip=clip, tiles=tiles), cv2.createCLAHE(clip, tiles).apply(x))


@pytest.mark.parametrize(
    ("like", "color", "dtype"),
    [("opencv", "luma", "uint8"), ("skimage", "channel", "uint8"), ("skimage", "channel", "float32")],
)
def test_channels_first_gives_the_same(like, color, dtype):
    x = pictures(dtype, channels=(3,))(0)[0]
    found = imnorm.equalize(x.transpose(2, 0, 1), like=like, color=color, layout="chw")
    same(found.transpose(1, 2, 0), imnorm.equalize(x, like=like, color=color))


@pytest.mark.parametrize("like", ["jarrett", "pylearn2"])
def test_lcn_on_maps_with_channels_first(like):
    x = noise((2, 6, 7, 5), np.float32)
    expected = (formulas.jarrett if like == "jarrett" else formulas.lecun_lcn)(x)
    close(imnorm.lcn(x.transpose(0, 3, 1, 2), like=like, layout="nchw"), expected.transpose(0, 3, 1, 2))


def test_jarrett_gives_zero_for_a_flat_image_and_keeps_missing_values_apart():
    same(imnorm.lcn(np.full((9, 9), 77, np.uint8), like="jarrett"), 0)
    x = noise((12, 12), np.float32)
    x[3, 4] = np.nan
    same(np.isnan(imnorm.lcn(x, like="jarrett")), np.isnan(x))


def test_masks_are_the_peers_own():
    x, floats = pictures("uint8", "float32", channels=(1,), sizes=((37, 53),), flat=False)(0)
    mask = (x > np.percentile(x, 20)) & (noise(x.shape) > 100)
    image, stencil = Image.fromarray(x), Image.fromarray(mask)
    same(imnorm.equalize(x, like="pillow", mask=mask), ImageOps.equalize(image, stencil))
    same(imnorm.minmax(x, like="pillow", mask=mask), ImageOps.autocontrast(image, mask=stencil))
    for each in (x, floats):
        close(imnorm.equalize(each, like="skimage", mask=mask), exposure.equalize_hist(each, mask=mask))


def test_skimage_matches_to_a_reference_of_another_type():
    x, other = pictures("uint8")(0)[0], reference(np.zeros((1, 1), np.uint16))
    close(imnorm.match(x, reference=other, like="skimage"), exposure.match_histograms(x, other))
    with pytest.raises(imnorm.InputError, match="cannot hold the reference's values"):
        imnorm.match(x, reference=other, like="skimage", color="channel")


def test_match_takes_each_channel_from_a_folder_of_references():
    x, references = pictures("uint8", channels=(3,))(0)[0], batches((3, 10, 12, 3))(5)[0]
    expected = exposure.match_histograms(
        x.astype(float), np.vstack(references).astype(float), channel_axis=-1
    )
    same(imnorm.match(x, reference=save_all("references", references)), np.rint(expected))


def test_match_scales_a_reference_of_another_depth():
    x = pictures("uint8")(0)[0]
    same(imnorm.match(x, reference=reference(x) * np.uint16(257)), imnorm.match(x, reference=reference(x)))


def test_a_model_holds_its_reference():
    x = pictures("float32")(0)[0]
    path = save("reference.npy", reference(x))
    imnorm.fit("match --like skimage --reference reference.npy", x).save("model.npz")
    path.unlink()
    close(imnorm.load("model.npz").apply(x), exposure.match_histograms(x, reference(x)))


@pytest.mark.parametrize(
    ("step", "scaler"), [("minmax", preprocessing.MinMaxScaler), ("zscore", preprocessing.StandardScaler)]
)
def test_sklearn_scalers_on_images_with_gaps_and_back(step, scaler):
    images = noise((9, 4, 5, 3), np.float64)
    images[2, 1, 1, 0] = np.nan
    model = imnorm.fit(f"{step} --like sklearn", images)
    close(model.apply(images).reshape(9, -1), scaler().fit_transform(images.reshape(9, -1)))
    close(model.apply(model.apply(images), inverse=True), images)


def test_sklearn_pca_has_as_many_columns_as_samples():
    x = table(0)[0].T
    with pytest.warns(imnorm.Notice, match="span 5 directions"):
        close(imnorm.pca(x, like="sklearn"), decomposition.PCA(svd_solver="full").fit_transform(x))


def test_keras_zca_over_more_rows_than_one_block():
    images = noise((2600, 2, 2, 3)) // np.uint8([[1, 2], [3, 4]])[..., None]
    np.save("images.npy", images)
    cli("zca", "--like", "keras", "images.npy", "-o", "white.npy")
    close(np.load("white.npy"), formulas.keras_zca(images, images))


GREY, COLOUR = noise((8, 8)), noise((8, 8, 3))


@pytest.mark.parametrize(
    ("line", "x", "status", "message"),
    [
        ("minmax --like opencv --percentile 1 99", GREY, 2, "has no --percentile; drop --percentile"),
        ("minmax --like opencv --per channel", COLOUR, 2, "always uses --per all"),
        ("minmax --like opencv", np.float32([[np.nan, 1]]), 1, "missing values"),
        ("minmax --like opencv --mask x.npy", GREY, 1, "has no mask"),
        ("minmax --like pillow", noise((8, 8), np.uint16), 1, "takes uint8, not uint16"),
        ("minmax --like pillow", noise((8, 8, 4)), 1, "1 or 3 channels, not 4"),
        ("minmax --like pillow --range 0 1", GREY, 2, "has no --range"),
        ("minmax --like sklearn --range 1 0", GREY, 2, "lower end of --range first"),
        ("equalize --like opencv", COLOUR, 1, "add --color luma"),
        ("equalize --like opencv", noise((8, 8), np.uint16), 1, "minmax --range 0 255"),
        ("equalize --like skimage --color luma", COLOUR, 2, "has no --color luma"),
        ("equalize --like torchvision", COLOUR, 1, "such as hwc"),
        ("clahe --like opencv", noise((8, 8), np.float32), 1, "uint8 or uint16, not float32"),
        ("gamma --like skimage --gamma 2", np.int16([[-1, 1]]), 1, "negative"),
        (f"match --like skimage --reference {SAMPLES / 'chelsea.png'}", GREY, 1, "put rgb or gray before it"),
        ("zscore --like torchvision", COLOUR, 2, "give --mean and --std"),
        ("zscore --like torchvision --mean 0,0,0 --std 1", COLOUR, 1, "such as hwc"),
        ("zscore --like keras --per pixel", COLOUR, 2, "has no --per pixel"),
        ("zscore --like tensorflow --mean 1 --std 1", COLOUR, 2, "has no --mean"),
        ("gcn --like tensorflow --scale 55", COLOUR, 2, "always uses --scale 1"),
        ("lcn --like pylearn2 --across 3", COLOUR, 2, "always uses --across 1"),
        ("pca --like sklearn --whiten --eps 1", GREY, 2, "has no --eps"),
        ("zca --like kornia --eps-rel 0.1", GREY, 2, "has no --eps-rel"),
        ("gcn --like pillow", COLOUR, 2, "keras"),
    ],
)
def test_what_a_peer_refuses_or_lacks_is_an_error_with_the_way_out(line, x, status, message, tmp_path):
    assert message in cli(*shlex.split(line), save("x.npy", x), "-o", "y.npy", status=status).err
    assert [path.name for path in tmp_path.iterdir()] == ["x.npy"]
