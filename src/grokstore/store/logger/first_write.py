"""What a block's first write means for the stored run: it goes on, restarts it, or is refused."""

from dataclasses import dataclass, replace

from grokstore.errors import StoreError
from grokstore.store.logger.draft import Draft, Read, Row
from grokstore.study import Status

_ON_PURPOSE = "pass restart=True to replace it, which keeps it as an attempt"


def is_finished(stored: Draft, horizon: int | None) -> bool:
    """Whether the run has ended, and this horizon gives it nowhere to go."""
    later = (horizon or 0) > max(stored.horizon or 0, stored.last_epoch)
    return stored.status != Status.UNFINISHED and not later


def is_cut_short(stored: Draft, horizon: int | None) -> bool:
    """Whether this is a new horizon that the run has already passed."""
    return horizon is not None and horizon != stored.horizon and horizon < stored.last_epoch


def past_horizon_error(stored: Draft) -> StoreError:
    return StoreError(
        f"{stored.labels} is already at epoch {stored.last_epoch:,}, past this horizon. Give a later one, "
        f"or start again from before it: if the run is finished, {_ON_PURPOSE}."
    )


@dataclass(frozen=True)
class FirstWrite:
    """A `log` of this row, or a `checkpoint` of the weights with this hash."""

    epoch: int
    row: Row
    weights_sha256: str | None = None

    def repeats(self, stored: Draft) -> bool:
        """Whether the run already ends with these values, or has these weights."""
        if self.weights_sha256:
            return self.weights_sha256 == self._stored_weights(stored)
        return self.epoch == stored.last_epoch and self.row.items() <= stored.last_row.items()

    def restarts(self, stored: Draft) -> bool:
        """Whether it goes back, or logs the last epoch anew. Other weights there leave that epoch's row."""
        return self.epoch < stored.last_epoch or self._has_other_values(stored)

    def has_other_weights(self, stored: Draft) -> bool:
        return bool(self.weights_sha256) and self._stored_weights(stored) not in (None, self.weights_sha256)

    def rewind(self, stored: Draft, read: Read) -> Draft:
        """What stays of the run: all before this epoch, and the epoch itself unless this contradicts it."""
        kept = stored.before(self.epoch + 1, read)
        if self._has_other_values(kept) or self.has_other_weights(kept):
            kept = kept.before(self.epoch, read)
        return replace(kept, restarts=(*stored.restarts, [stored.last_epoch, self.epoch]))

    def check(self, stored: Draft, horizon: int | None, *, restart: bool) -> None:
        """Refuse to change how a run ended, unless the user has asked for a restart."""
        if restart and self.epoch <= stored.last_epoch:
            return
        if is_finished(stored, horizon):
            if stored.status == Status.COMPLETE and horizon is None and self.epoch > stored.last_epoch:
                return  # nothing has said where it ends
            raise StoreError(
                f"{stored.labels} is {stored.status} at epoch {stored.last_epoch:,}, and this would change "
                f"it. Skip it if `run.finished`, give a later horizon, use other labels, or {_ON_PURPOSE}."
            )
        if is_cut_short(stored, horizon) and self.epoch >= (horizon or 0):
            raise past_horizon_error(stored)
        if self._rewrites_the_end(stored, horizon):
            raise StoreError(
                f"{stored.labels} has already reached epoch {self.epoch:,}, and this block has logged "
                "nothing before it, so its model may be untrained. Skip this call if `run.last_epoch` is "
                f"there, start from an earlier epoch, or {_ON_PURPOSE}."
            )

    def _rewrites_the_end(self, stored: Draft, horizon: int | None) -> bool:
        """Whether this is what a script writes after its loop, when the loop had nothing left to do."""
        if stored.is_empty or not 0 < self.epoch <= stored.last_epoch:
            return False
        if self.has_other_weights(stored) and self.epoch >= (stored.horizon or stored.last_epoch):
            return True
        if horizon is not None:
            return self.epoch >= horizon
        return bool(self.weights_sha256) and self.epoch == stored.last_epoch and not self.repeats(stored)

    def _stored_weights(self, stored: Draft) -> str | None:
        entry = stored.checkpoints.get(str(self.epoch))
        return entry["sha256"] if entry else None

    def _has_other_values(self, stored: Draft) -> bool:
        """Whether the run ends at this epoch, with other values or by diverging."""
        if stored.last_epoch != self.epoch or not self.row:
            return False
        if stored.status == Status.DIVERGED and stored.diverged_at == self.epoch:
            return True
        return any(self.row.get(name, value) != value for name, value in stored.last_row.items())
