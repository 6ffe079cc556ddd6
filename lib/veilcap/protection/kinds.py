from veilcap.protection.envelope import PhotoFile
from veilcap.protection.envelope import find_seam as seam_in

__all__ = ["PhotoFile", "seam_in"]
