"""Holds back the failure of a registry that is away or full, until the run is where a checkpoint is consistent."""

from zpdrl.client.state import POSTPONED
from zpdrl.errors import ZpdrlError


class Outage:
    """A `with` block that meets such a failure ends there, and `error` keeps the first."""

    error: ZpdrlError | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if isinstance(error, POSTPONED):
            self.error = self.error or error
            return True
        return False
