"""Mean-image subtraction."""

from __future__ import annotations

from imnorm.steps.base import Loader, Params, Scope
from imnorm.steps.batch import Per, Spec
from imnorm.steps.center import Center


class Template(Center):
    name = "template"
    pointwise = False

    def check(self) -> None:
        self.only_one_of("template", "save_template")

    def load(self, loader: Loader) -> None:
        if self.options.template is not None:
            self.params, spec = mean_image(loader, self.options.template)
            self.expect_like(spec, top=True)

    @property
    def scope(self) -> Scope | None:
        return "dataset" if self.params is None else None

    @property
    def per(self) -> Per:
        return "pixel"

    def fit_bytes(self, spec: Spec, samples: int) -> int:
        return 200 * spec.size  # Per-pixel moments of each chunk in flight.

    def exports(self) -> dict[str, str]:
        return {self.options.save_template: "mean"} if self.options.save_template else {}


def mean_image(loader: Loader, source: object) -> tuple[Params, Spec]:
    return loader.learn(source, Template({"template": None, "save_template": None}))
