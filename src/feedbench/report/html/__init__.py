"""The HTML report. Only this package imports Jinja2."""

from feedbench.report.html.page import html_page

__all__ = ["html_page"]
