"""The rows of the benchmark: what imnorm runs, on what, against whom, and how close the results must be."""

from pathlib import Path
from typing import NamedTuple


class Job(NamedTuple):
    title: str
    workload: str
    words: tuple[str, ...]
    peers: tuple[str, ...]  # Functions of benchmark_peers.py. The ratio is to the fastest.
    limit: str
    goal: float
    tolerance: float
    output: str | None = ""  # Within the output folder; None for standard output.
    # The tolerance is on the largest difference, unless the peer rounds or filters otherwise by design.
    # Then it is on the worst picture's mean difference.
    on_mean: bool = False
    like: tuple[str, ...] = ()  # With these words, every value must be equal.
    others: tuple[str, ...] = ()  # Slow peers, which are run once for the record.
    memory_goal: int | None = None  # MiB.


# These resize with other filters than Pillow's, so only a wrong picture or crop can be told from theirs.
PEER_TOLERANCES = {"prepare_opencv": 0.1, "prepare_pyvips": 0.2}

_LIKE_OPENCV = ("--like", "opencv")
_PREPARE = "rgb | resize --short 256 --crop 224x224 | zscore --preset imagenet"
_PREPARE_DRAFT = "rgb | resize --short 256 --crop 224x224 --draft | zscore --preset imagenet"
_NETWORK = str(Path(__file__).resolve().parent / "benchmark_network")  # Prepared for as ResNet-50 is.
_WEB_MIB = 150

_MINMAX = Job(
    "minmax, 4,000 JPEG",
    workload="jpeg",
    words=("minmax",),
    peers=("minmax_opencv",),
    limit="limit_recode",
    goal=1.2,
    tolerance=0.5,
    on_mean=True,
    like=_LIKE_OPENCV,
)
_STATS = Job(
    "stats, 4,000 JPEG",
    workload="jpeg",
    words=("stats", "--json"),
    peers=("stats_opencv",),
    limit="limit_decode",
    goal=1.6,
    tolerance=1e-6,
    output=None,
)
_EQUALIZE = Job(
    "equalize, 100 PNG",
    workload="png",
    words=("equalize",),
    peers=("equalize_opencv",),
    limit="limit_recode",
    goal=2.5,
    tolerance=0.5,
    on_mean=True,
    like=(*_LIKE_OPENCV, "--color", "luma"),
)

JOBS = {
    "minmax-web": _MINMAX._replace(title="minmax, web", workload="web", goal=1.15, memory_goal=_WEB_MIB),
    "stats-web": _STATS._replace(title="stats, web", workload="web", goal=1.25, memory_goal=_WEB_MIB),
    "prepare-web": Job(
        "prepare, web",
        workload="web",
        words=("run", _PREPARE, "--out-layout", "nchw"),
        peers=("prepare_opencv", "prepare_pillow", "prepare_torchvision", "prepare_pyvips"),
        limit="limit_prepare",
        goal=2,
        tolerance=0.01,
        output="x.npy",
        on_mean=True,
        memory_goal=_WEB_MIB,
    ),
    "pretrained-web": Job(
        "pretrained, web",
        workload="web",
        words=("pretrained", _NETWORK, "--out-layout", "nchw"),
        peers=("pretrained_transformers",),
        limit="limit_prepare",
        goal=2.5,
        tolerance=1e-5,
        output="x.npy",
        memory_goal=_WEB_MIB,
    ),
    "draft-camera": Job(
        "prepare with --draft, camera",
        workload="camera",
        words=("run", _PREPARE_DRAFT, "--out-layout", "nchw"),
        peers=("draft_pillow",),
        limit="limit_draft",
        goal=1,
        tolerance=0.02,
        output="x.npy",
        on_mean=True,
    ),
    "equalize-camera": _EQUALIZE._replace(title="equalize, camera", workload="camera", goal=1.4),
    "minmax": _MINMAX._replace(others=("minmax_mogrify", "minmax_skimage")),
    "stats": _STATS,
    "lcn": Job(
        "lcn, 1,000 JPEG to .npy",
        workload="jpeg-quarter",
        words=("lcn",),
        peers=("lcn_opencv",),
        limit="limit_floats",
        goal=3,
        tolerance=0.02,
    ),
    "equalize": _EQUALIZE._replace(others=("equalize_mogrify", "equalize_skimage")),
    "percentile": Job(
        "minmax --percentile, 60 TIFF",
        workload="tiff",
        words=("minmax", "--percentile", "1", "99"),
        peers=("percentile_numpy",),
        limit="limit_recode",
        goal=2.5,
        tolerance=1,
    ),
    "scene": Job(
        "minmax --percentile, a GeoTIFF of 12,000² in 500M",
        workload="scene",
        words=("minmax", "--percentile", "2", "98", "--per", "channel", "--memory", "500M"),
        peers=("scene_rasterio", "scene_pyvips"),
        limit="limit_copy_file",
        goal=1,
        tolerance=1,
        memory_goal=625,
    ),
    "gcn": Job(
        "gcn, 50,000 PNG to .npy",
        workload="tiny",
        words=("gcn",),
        peers=("gcn_opencv",),
        limit="limit_floats",
        goal=3,
        tolerance=1e-4,
        output="x.npy",
    ),
    "zca": Job(
        "gcn and zca, 50,000 PNG",
        workload="tiny",
        words=("run", "gcn | zca --eps 0.1"),
        peers=("zca_opencv",),
        limit="limit_whiten",
        goal=1.2,
        tolerance=1e-2,
        output="x.npy",
    ),
    "lrn": Job(
        "lrn, 128×96×55×55",
        workload="maps",
        words=("lrn",),
        peers=("lrn_onnxruntime",),
        limit="limit_copy",
        goal=8,
        tolerance=1e-3,
        output="x.npy",
    ),
    "tiny": _MINMAX._replace(title="minmax, 10,000 tiny PNG to PNG", workload="tiny-fifth", goal=1),
    "one": _MINMAX._replace(title="minmax, one JPEG", workload="jpeg-one", goal=0.8),
}
