"""Each call that people use now, and the command that replaces it. The tests and docs/parity.md read this."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import peer_calls as calls
import peer_formulas as formulas
from parity_inputs import batches, bn_parameters, maps, pictures, planar, signed, table, together

ALWAYS_INSTALLED = ("cv2", "PIL", "skimage", "sklearn", "onnxruntime")
DIRECT, FITTED = ("command", "recipe", "python"), ("model",)


class Case(NamedTuple):
    """`formula` and `peer` take the training data and the input. Without `peer`, `call` itself is run."""

    call: str
    step: str
    inputs: Callable
    formula: Callable | None = None
    peer: Callable | None = None
    routes: tuple = DIRECT + FITTED
    layout: str | None = None  # Where the inputs' shapes do not say.


class Section(NamedTuple):
    title: str
    library: str | None  # None where only the formula is checked.
    cases: list
    remark: str = ""


GREY, COLOUR = {"channels": (1,)}, {"channels": (3,)}
EVEN_AND_UNEVEN = {"sizes": ((64, 64), (37, 53), (40, 53), (37, 48), (5, 7))}
LARGE = {"sizes": ((150, 160),), "flat": False}  # More values than a 16-bit table has entries.
BYTES = pictures("uint8")
INTEGERS = together(pictures("uint8", "uint16"), pictures("uint16", **COLOUR, **LARGE))
ANY_TYPE = together(INTEGERS, pictures("float32", "float64"), signed("int16", "float32"))
IMAGES = batches((6, 9, 11, 3), (5, 8, 7, 1))
FEW_AND_MANY = batches((10, 3, 4, 3), (90, 3, 4, 3), dtype="float64")
NCHW = maps((10, 7, 4, 5))
ANY_RANK = maps((10, 7), (10, 7, 5), (10, 7, 4, 5), (10, 7, 2, 3, 4))


def generator(options, step, formula, inputs=IMAGES):
    spelled = ", ".join(f"{option}=True" for option in options)
    return Case(
        f"ImageDataGenerator({spelled})",
        step,
        inputs,
        formula,
        lambda train, x: calls.image_data_generator(train, x, **dict.fromkeys(options, True)),
    )


OPENCV = Section(
    "OpenCV",
    "cv2",
    [
        Case("cv2.normalize(x, None, 0, 255, cv2.NORM_MINMAX)", "minmax --like opencv", BYTES),
        Case(
            "cv2.normalize(x, None, 0, 65535, cv2.NORM_MINMAX)",
            "minmax --like opencv",
            together(pictures("uint16"), pictures("uint16", **LARGE)),
        ),
        Case(
            "cv2.normalize(x, None, 10, 200, cv2.NORM_MINMAX)",
            "minmax --like opencv --range 10 200",
            together(ANY_TYPE, signed("int32")),
        ),
        Case(
            "cv2.normalize(x, None, 0, 1, cv2.NORM_MINMAX, cv2.CV_32F)",
            "minmax --like opencv --range 0 1 --dtype float32",
            together(INTEGERS, pictures("float32")),
        ),
        Case("cv2.equalizeHist(x)", "equalize --like opencv", pictures("uint8", **GREY, **EVEN_AND_UNEVEN)),
        Case(
            "cv2.merge([cv2.equalizeHist(plane) for plane in cv2.split(x)])",
            "equalize --like opencv --color channel",
            pictures("uint8", **COLOUR),
        ),
        Case(
            "cv2.equalizeHist(Y)  # between cvtColor to YCrCb and back",
            "equalize --like opencv --color luma",
            pictures("uint8", **COLOUR),
            peer=lambda _, x: calls.through_ycrcb(lambda cv2, luma: cv2.equalizeHist(luma), x),
        ),
        Case(
            "cv2.createCLAHE().apply(x)",
            "clahe --like opencv",
            pictures("uint8", "uint16", **GREY, sizes=((37, 53),)),
        ),
        Case(
            "cv2.createCLAHE(2.0, (8, 8)).apply(x)",
            "clahe",
            pictures("uint8", **GREY, **EVEN_AND_UNEVEN),
            layout="hw",
        ),
        Case(
            "cv2.createCLAHE(3.0, (4, 2)).apply(x)",
            "clahe --clip 3 --tiles 4x2",
            pictures("uint8", "uint16", **GREY, **EVEN_AND_UNEVEN),
            layout="hw",
        ),
        Case(
            "cv2.createCLAHE(2.0, (2, 2)).apply(Y)  # between cvtColor to YCrCb and back",
            "clahe --like opencv --clip 2 --tiles 2x2 --color luma",
            pictures("uint8", "uint16", **COLOUR),
            peer=lambda _, x: calls.through_ycrcb(lambda cv2, y: cv2.createCLAHE(2.0, (2, 2)).apply(y), x),
        ),
        Case("cv2.resize(x, (20, 15))", "resize --like opencv 20x15", BYTES),
        Case(
            "cv2.resize(x, (20, 15), interpolation=cv2.INTER_AREA)",
            "resize --like opencv 20x15 --filter box",
            BYTES,
        ),
    ],
    "Without `--range`, `minmax` stretches to the type's whole range, because OpenCV's default of 0 to 1 "
    "would leave an 8-bit picture only two levels. As in OpenCV, the result keeps the input's type. For a "
    "colour picture, `equalize` and `clahe` need `--color`, and take the channels in RGB order.",
)

PILLOW = Section(
    "Pillow",
    "PIL",
    [
        Case("ImageOps.autocontrast(x)", "minmax --like pillow", BYTES),
        Case("ImageOps.autocontrast(x, cutoff=(2, 0.5))", "minmax --like pillow --percentile 2 99.5", BYTES),
        Case("ImageOps.equalize(x)", "equalize --like pillow", BYTES),
        Case(
            "x.resize((20, 15))",
            "resize --like pillow 20x15",
            together(BYTES, pictures("uint16", "float32", **GREY)),
        ),
        Case("ImageOps.fit(x, (20, 20))", "resize --like pillow 20x20 --fit crop", BYTES),
        Case("ImageOps.pad(x, (20, 20))", "resize --like pillow 20x20 --fit pad", BYTES),
    ],
    "`minmax` and `equalize` take 8-bit grey or RGB, and `--mask` is Pillow's `mask`.",
)

SKIMAGE = Section(
    "scikit-image",
    "skimage",
    [
        Case("exposure.rescale_intensity(x)", "minmax --like skimage", together(ANY_TYPE, signed("int32"))),
        Case(
            "exposure.rescale_intensity(x, out_range=(0, 1))", "minmax --like skimage --range 0 1", ANY_TYPE
        ),
        Case(
            "exposure.rescale_intensity(x, in_range=(40, 120))",
            "minmax --like skimage --in-range 40 120",
            together(BYTES, maps((9, 9), spread=90)),
        ),
        Case(
            "exposure.rescale_intensity(x, in_range=tuple(np.percentile(x, (2, 98))))",
            "minmax --like skimage --percentile 2 98",
            ANY_TYPE,
        ),
        Case("exposure.equalize_hist(x)", "equalize --like skimage", ANY_TYPE),
        Case("exposure.equalize_hist(x, nbins=16)", "equalize --like skimage --bins 16", pictures("float32")),
        Case("exposure.match_histograms(x, reference)", "match --like skimage --reference ref.npy", ANY_TYPE),
        Case(
            "exposure.match_histograms(x, reference, channel_axis=-1)",
            "match --like skimage --reference ref.npy --color channel",
            pictures("uint8", "uint16", "int16", "float32", **COLOUR),
        ),
        Case(
            "exposure.match_histograms(x, reference).round().astype(x.dtype)",
            "match --reference ref.npy",
            pictures("uint8", "uint16", **GREY),
            layout="hw",
        ),
        Case(
            "exposure.adjust_gamma(x, 0.8)",
            "gamma --like skimage --gamma 0.8",
            together(INTEGERS, pictures("int16", "float32")),
        ),
        Case("exposure.adjust_gamma(x, 1, 2.5)", "gamma --like skimage --gamma 1 --gain 2.5", INTEGERS),
    ],
    "Where scikit-image gives floats, so does imnorm, and a folder's results are then `.npy` files; add "
    "`--format png` for pictures. A gain that takes 16-bit values past the top wraps them round, as in "
    "scikit-image, with a notice.",
)

SKLEARN = Section(
    "scikit-learn",
    "sklearn",
    [
        Case("preprocessing.MinMaxScaler().fit(train).transform(x)", "minmax --like sklearn", table),
        Case(
            "preprocessing.MinMaxScaler((-5, 5)).fit(train).transform(x)",
            "minmax --like sklearn --range -5 5",
            table,
        ),
        Case("preprocessing.StandardScaler().fit(train).transform(x)", "zscore --like sklearn", table),
        Case(
            'decomposition.PCA(4, whiten=True, svd_solver="full").fit(train).transform(x)',
            "pca --like sklearn --components 4 --whiten",
            maps((40, 6), (8, 20), dtype="float64"),
        ),
        Case(
            'decomposition.PCA(0.9, svd_solver="full").fit(train).transform(x)',
            "pca --like sklearn --components 0.9",
            maps((40, 6), (8, 20), dtype="float64"),
        ),
    ],
    "An image is one row, so each of its values is a feature. If you ask for more components than the "
    "samples span, scikit-learn's extra ones are arbitrary. imnorm gives them scores of 0, with a notice.",
)

TORCHVISION = Section(
    "torchvision",
    "torchvision",
    [
        Case(
            "F.equalize(x)",
            "equalize --like torchvision",
            planar(together(pictures("uint8", **COLOUR), batches((3, 30, 40, 1)))),
            lambda _, x: formulas.equalize_planes(x),
        ),
        Case(
            "F.normalize(F.convert_image_dtype(x), [0.5, 0.4, 0.3], [0.2, 0.3, 0.4])",
            "zscore --like torchvision --mean 0.5,0.4,0.3 --std 0.2,0.3,0.4",
            planar(pictures("uint8", "float32", **COLOUR)),
            lambda _, x: formulas.normalize(x, [0.5, 0.4, 0.3], [0.2, 0.3, 0.4], axis=0),
        ),
    ],
    "`--mean` and `--std` are for values from 0 to 1, so integer pictures are first scaled to that range.",
)

KERAS = Section(
    "Keras 3",
    "keras",
    [
        *(
            Case(
                f'imagenet_utils.preprocess_input(x, mode="{mode}")',
                f"zscore --preset {preset}",
                pictures("uint8", **COLOUR),
                formula,
            )
            for mode, preset, formula in [
                ("caffe", "caffe", lambda _, x: x[..., ::-1] - np.array([103.939, 116.779, 123.68])),
                ("tf", "inception", lambda _, x: x / 127.5 - 1),
                ("torch", "imagenet", lambda _, x: formulas.normalize(x, *formulas.IMAGENET)),
            ]
        ),
        generator(
            ["featurewise_center"], "center --like keras", lambda *data: formulas.featurewise(*data, False)
        ),
        generator(
            ["featurewise_std_normalization"],
            "zscore --like keras",
            lambda *data: formulas.featurewise(*data, True),
        ),
        generator(
            ["samplewise_center"],
            "center --like keras --scope image",
            lambda _, x: formulas.samplewise(x, lambda std, count: 1),
        ),
        *(
            generator(
                ["samplewise_std_normalization"],
                step,
                lambda _, x: formulas.samplewise(x, lambda std, count: std + 1e-6),
                together(IMAGES, maps((2, 5, 6, 3), dtype="float64", spread=1e-5)),
            )
            for step in ("gcn --like keras", "zscore --like keras --scope image")
        ),
        generator(["zca_whitening"], "zca --like keras", formulas.keras_zca, FEW_AND_MANY),
        Case(
            "layers.BatchNormalization()(x, training=True)",
            "bn --like keras",
            ANY_RANK,
            lambda _, x: formulas.batch_norm(x, -1, 1e-3),
            routes=DIRECT,
        ),
        Case(
            "layers.BatchNormalization()  # after training in batches of 4",
            "bn --like keras --batch-size 4",
            ANY_RANK,
            lambda train, x: formulas.after_training(train, x, -1, 1e-3, 0.99, ddof=0),
            calls.keras_after_training,
            FITTED,
        ),
    ],
    "`ImageDataGenerator` is compared in float64, not in its default float32. The ZCA is that of Keras 3, "
    "which drops directions that the training data did not span. Keras-Preprocessing 1.1 keeps them.",
)

TENSORFLOW = Section(
    "TensorFlow 2",
    None,
    [
        *(
            Case(
                "tf.image.per_image_standardization(x)",
                f"{step} --like tensorflow",
                together(IMAGES, maps((2, 5, 6, 3), spread=0.01)),
                lambda _, x: formulas.per_image_standardization(x),
            )
            for step in ("gcn", "zscore")
        ),
        Case(
            "tf.nn.local_response_normalization(x)",
            "lrn --like tensorflow",
            maps((2, 4, 5, 14)),
            lambda _, x: formulas.lrn(x, -1, 5, 5, 1, 1, 0.5),
        ),
        Case(
            "tf.nn.local_response_normalization(x, 2, 2.0, 0.1, 0.75)",
            "lrn --like tensorflow --size 5 --k 2 --alpha 0.1 --beta 0.75",
            maps((2, 4, 5, 14)),
            lambda _, x: formulas.lrn(x, -1, 2, 2, 2, 0.1, 0.75),
        ),
        Case(
            "tf_keras.layers.BatchNormalization()  # after training in batches of 4",
            "bn --like tensorflow --batch-size 4",
            ANY_RANK,
            lambda train, x: formulas.after_training(train, x, -1, 1e-3, 0.99, ddof=int(x.ndim == 4)),
            routes=FITTED,
        ),
    ],
)

TORCH = Section(
    "PyTorch",
    "torch",
    [
        Case(
            "F.batch_norm(x, None, None, training=True)",
            "bn --like torch",
            ANY_RANK,
            lambda _, x: formulas.batch_norm(x, 1, 1e-5),
            routes=DIRECT,
        ),
        Case(
            "F.batch_norm(x, running_mean, running_var, weight, bias)",
            "bn --like torch --params bn.npz",
            ANY_RANK,
            lambda _, x: formulas.batch_norm(x, 1, 1e-5, **bn_parameters(x.shape[1])),
        ),
        Case(
            "nn.BatchNorm2d(C).eval()  # or 1d or 3d, after training in batches of 4",
            "bn --like torch --batch-size 4",
            ANY_RANK,
            lambda train, x: formulas.after_training(train, x, 1, 1e-5, 0.9, ddof=1),
            calls.torch_after_training,
            FITTED,
        ),
        Case(
            "F.local_response_norm(x, 5)",
            "lrn --like torch --size 5",
            maps((2, 7, 4, 5), spread=50),
            lambda _, x: formulas.lrn(x, 1, 2, 2, 1, 1e-4 / 5, 0.75),
        ),
        Case(
            "F.local_response_norm(x, 4, alpha=2, beta=0.6, k=3)",
            "lrn --like torch --size 4 --alpha 2 --beta 0.6 --k 3",
            maps((2, 7, 5), (2, 7, 4, 5), (2, 7, 2, 3, 4)),
            lambda _, x: formulas.lrn(x, 1, 2, 1, 3, 2 / 4, 0.6),
        ),
    ],
)

KORNIA = Section(
    "kornia",
    "kornia",
    [
        Case(
            "enhance.ZCAWhitening().fit(train)(x)",
            "zca --like kornia",
            planar(FEW_AND_MANY),
            lambda train, x: formulas.zca(train, x, 1e-6, ddof=1),
        )
    ],
)

ONNX = Section(
    "ONNX Runtime",
    "onnxruntime",
    [
        Case(
            "BatchNormalization(x, scale, B, input_mean, input_var)",
            "bn --like onnx --params bn.npz",
            ANY_RANK,
            peer=lambda _, x: calls.onnx_node("BatchNormalization", [x, *bn_parameters(x.shape[1]).values()])[
                0
            ],
        ),
        Case(
            "BatchNormalization  # after training_mode=1 in batches of 4",
            "bn --like onnx --batch-size 4",
            NCHW,
            peer=calls.onnx_after_training,
            routes=FITTED,
        ),
        Case(
            "LRN(x, size=3, alpha=0.5)",
            "lrn --like onnx --size 3 --alpha 0.5",
            NCHW,
            peer=lambda _, x: calls.onnx_node("LRN", [x], size=3, alpha=0.5)[0],
        ),
    ],
)

OTHERS = Section(
    "Hugging Face, Caffe, pylearn2 and papers",
    None,
    [
        Case(
            "CLIPImageProcessor(do_resize=False, do_center_crop=False)(x)",
            "zscore --preset clip",
            pictures("uint8", **COLOUR),
            lambda _, x: formulas.normalize(x, *formulas.CLIP),
        ),
        Case(
            "AutoImageProcessor.from_pretrained(name)  # its rescaling and normalising",
            "zscore --preset preprocessor_config.json",
            pictures("uint8", **COLOUR),
            lambda _, x: formulas.normalize(x, [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]),
        ),
        Case(
            "CLIPImageProcessorPil(size=16, crop_size=13, do_rescale=False, do_normalize=False)(x)",
            "resize --like transformers --short 16 --crop 13x13 --filter bicubic",
            pictures("uint8", **COLOUR),
            lambda _, x: calls.shortest_edge_and_crop(x, 16, 13),
        ),
        Case(
            "Caffe: mean_file from compute_image_mean",
            "template",
            IMAGES,
            lambda train, x: x - train.mean(axis=0),
        ),
        Case(
            "Caffe: BatchNorm, after training in batches of 4",
            "bn --like caffe --batch-size 4",
            ANY_RANK,
            formulas.after_caffe_training,
            routes=FITTED,
        ),
        Case("Caffe: LRN", "lrn --like caffe", NCHW, lambda _, x: formulas.lrn(x, 1, 2, 2, 1, 1 / 5, 0.75)),
        Case(
            "Caffe: LRN { norm_region: WITHIN_CHANNEL local_size: 3 }",
            "lrn --like caffe --within --size 3",
            NCHW,
            lambda _, x: formulas.caffe_lrn_within(x, 3, 1, 0.75),
        ),
        Case(
            "pylearn2: global_contrast_normalize(x, scale=55)",
            "gcn --like pylearn2 --scale 55",
            together(IMAGES, maps((2, 5, 6, 3), dtype="float64", spread=1e-8)),
            lambda _, x: formulas.global_contrast_normalize(x, scale=55),
        ),
        Case(
            "pylearn2: global_contrast_normalize(x, use_std=True, sqrt_bias=10)",
            "gcn --like pylearn2 --norm std --bias 10",
            IMAGES,
            lambda _, x: formulas.global_contrast_normalize(x, use_std=True, sqrt_bias=10),
        ),
        Case("pylearn2: LeCunLCN(shape)", "lcn --like pylearn2", IMAGES, lambda _, x: formulas.lecun_lcn(x)),
        Case(
            "pylearn2: ZCA()",
            "zca --like pylearn2",
            FEW_AND_MANY,
            lambda *data: formulas.zca(*data, 0.1, ddof=0),
        ),
        Case(
            "Krizhevsky et al. 2012: response normalisation",
            "lrn --like alexnet",
            maps((2, 7, 5, 5), spread=50),
            lambda _, x: formulas.lrn(x, 1, 2, 2, 2, 1e-4, 0.75),
        ),
        Case(
            "Jarrett et al. 2009: local contrast normalisation",
            "lcn --like jarrett",
            together(IMAGES, maps((2, 6, 6, 8))),
            lambda _, x: formulas.jarrett(x),
        ),
    ],
    "`--preset FILE` takes only the scaling, mean and std from a Hugging Face or timm configuration. To "
    "resize and crop as well, use [`pretrained`](#a-pretrained-model). `--like jarrett` follows second-hand "
    "accounts of the paper. They do not give the Gaussian's width or the border, so imnorm uses a quarter of "
    "the window, and mirrors the edges.",
)

SECTIONS = [OPENCV, PILLOW, SKIMAGE, SKLEARN, ONNX, TORCH, TORCHVISION, KORNIA, KERAS, TENSORFLOW, OTHERS]
