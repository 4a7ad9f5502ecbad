"""One self-contained page that says how a run went."""

from soundsight.app.report.page import write_report

__all__ = ["write_report"]
