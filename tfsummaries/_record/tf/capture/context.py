"""What the hooks of one monitor share, from step to step."""

from typing import Any

from tfsummaries._core.guard import Guard
from tfsummaries._record.model.watched import WatchedModel
from tfsummaries._record.plan.items import Entry
from tfsummaries._record.plan.options import Options
from tfsummaries._record.tf.capture.cluster import Cluster


class Context:
    def __init__(self, model: WatchedModel, options: Options, guard: Guard) -> None:
        self.model, self.options, self.guard = model, options, guard
        self.cluster = Cluster()
        self.collections: set[str] = set()  # every name that some summary belongs to
        self.sparse: set[str] = set()  # weights whose gradients come row by row
        self.backbone: frozenset[str] = frozenset()  # layers inside a frozen one, not its last
        self.means: dict[int, Any] = {}  # by id: the running means whose result a step asked for
        self.only_logged: dict[int, set[str]] = {}  # by id: `means.only_logged_as`, in all graphs
        self.first_call: Any = None  # the model that a training step calls first, and its input
        self.offered = False  # whether any tensor from inside a step was seen

    def admits(self, entry: Entry) -> bool:
        """Whether `include` and `exclude` let this through. Notes its collections."""
        self.collections.update(entry.collections, entry.forms)
        if not entry.is_loss_or_metric and not self.options.admits(entry):
            return False
        if entry.is_in_a_block:
            self.model.note_owner(entry.row.owner(entry.kind))
        return True
