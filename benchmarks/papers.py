"""Both papers' experiments. The figures go to docs/figures."""

from benchmarks import report, slides
from benchmarks.harness import Setup


def papers(setup: Setup) -> None:
    report.figures(setup)
    slides.experiment_1(setup)
    slides.experiment_2(setup)
    slides.dual_energy(setup)
