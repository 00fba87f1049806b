"""Network layers, on feature maps."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Annotated, Unpack

from imnorm.api.arrays import ArrayOptions, call
from imnorm.api.declarations import Option, step
from imnorm.api.kinds import Choice, Data, Flag, Number, Text, Whole
from imnorm.api.shared_options import like

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from imnorm.api.arrays import Array


@step
def bn(
    x: "ArrayLike",
    *,
    eps: Annotated[float | None, Option(Number(0), "ε, added to the variance.", 1e-5)] = None,
    batch_size: Annotated[int | None, Option(Whole(), "Samples in a mini-batch; all by default.")] = None,
    params: Annotated[
        "Mapping[str, ArrayLike] | Sequence[ArrayLike] | str | PathLike[str] | None",
        Option(
            Data("FILE"),
            "A .npz or .safetensors with weight, bias, running_mean and running_var, or their names in "
            "Keras, ONNX, Flax or Caffe. Running statistics mean inference.",
        ),
    ] = None,
    prefix: Annotated[str | None, Option(Text("NAME"), "The layer's name in a whole checkpoint.")] = None,
    train: Annotated[bool, Option(Flag(), "Use the batch's statistics even if --params has others.")] = False,
    momentum: Annotated[
        float | None,
        Option(
            Number(0, 1),
            "In a fit, keep running averages: the newest batch's share, as in PyTorch, or the old value's "
            "with any other --like. A peer has its own default.",
        ),
    ] = None,
    like: Annotated[str | None, like("caffe", "keras", "onnx", "tensorflow", "torch")] = None,
    **common: Unpack[ArrayOptions],
) -> "Array":
    """Apply batch normalisation.

    y = γ(x − μ)/√(σ² + ε) + β for each channel, or for each column of a 2-D array. A fit keeps the mean of
    the batch means and m/(m − 1) times the mean of the batch variances. Ioffe and Szegedy, "Batch
    Normalization: Accelerating Deep Network Training by Reducing Internal Covariate Shift", 2015.

    $ imnorm bn --batch-size 4 conv1.npy -o bn1.npy

    >>> bn(np.float32([[1, 10], [3, 30]]), eps=0)
    array([[-1., -1.],
           [ 1.,  1.]], dtype=float32)
    """
    return call("bn", locals())


@step
def lrn(
    x: "ArrayLike",
    *,
    size: Annotated[int | None, Option(Whole(1, 99999), "n, the maps in a window.", 5)] = None,
    k: Annotated[float | None, Option(Number(0), "The constant term.", 2.0)] = None,
    alpha: Annotated[
        float | None,
        Option(Number(0), "α, the factor of the sum; Caffe, ONNX and PyTorch divide it by n.", 1e-4),
    ] = None,
    beta: Annotated[float | None, Option(Number(0), "β, the exponent.", 0.75)] = None,
    edge: Annotated[
        str, Option(Choice("zero", "replicate"), "Shorten the window at the ends, or copy the end maps.")
    ] = "zero",
    within: Annotated[bool, Option(Flag(), "Sum over n×n pixels of the same map instead.")] = False,
    like: Annotated[str | None, like("alexnet", "caffe", "onnx", "tensorflow", "torch")] = None,
    **common: Unpack[ArrayOptions],
) -> "Array":
    """Apply local response normalisation.

    y = x/(k + α Σx²)^β over n neighbouring maps. Krizhevsky, Sutskever and Hinton, "ImageNet Classification
    with Deep Convolutional Neural Networks", 2012.

    $ imnorm lrn conv1.npy -o norm1.npy

    >>> lrn(np.float32([[1, 2, 3]]), size=3, k=1, alpha=1, beta=1, layout="nf").round(3)
    array([[0.167, 0.133, 0.214]], dtype=float32)
    """
    return call("lrn", locals())
