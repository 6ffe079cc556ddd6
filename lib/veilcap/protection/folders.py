from veilcap.protection.destinations import destination_for, plan, warn_of_losses
from veilcap.protection.destinations import has_suffix as is_kind
from veilcap.protection.workers import work_through as run

__all__ = ["destination_for", "is_kind", "plan", "run", "warn_of_losses"]
