"""Results as HTML pages that load nothing. Needs the extra `report`."""

from xcad.report.page import report_html
from xcad.report.templating import STYLESHEET

__all__ = ["STYLESHEET", "report_html"]
