"""Does this model, on this footage, cheat?"""

from soundsight.evaluation.audit.checks import audit
from soundsight.evaluation.audit.findings import Audit

__all__ = ["Audit", "audit"]
