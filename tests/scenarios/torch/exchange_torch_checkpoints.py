"""The two passes of `torchmatrix portability`, for a checkpoint from torch.save. No other run collects this module."""

from torchmatrix.kit.portability import MARKS, both_passes
from torchmatrix.kit.torch.portability import CHECKPOINTING

pytestmark = MARKS

written, test_write, test_resume = both_passes("torch", CHECKPOINTING)
