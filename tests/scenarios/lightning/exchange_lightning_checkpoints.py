"""The two passes of `torchmatrix portability`, for a checkpoint from the Trainer. No other run collects this module."""

from torchmatrix import RunIf
from torchmatrix.kit.lightning.fixed_runs import CHECKPOINTING
from torchmatrix.kit.portability import MARKS, both_passes

pytestmark = [RunIf(lightning=True), *MARKS]

written, test_write, test_resume = both_passes("lightning", CHECKPOINTING)
