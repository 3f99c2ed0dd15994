"""Whether a recording can be used, as figures and as a page."""

from mvsec_bridge.report.figures import dataset_figures
from mvsec_bridge.report.page.html import write_report

__all__ = ["dataset_figures", "write_report"]
