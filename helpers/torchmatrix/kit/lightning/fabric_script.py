"""A user's script for `fabric run`. Its argument is the number of GPUs."""

from __future__ import annotations

import sys

from torchmatrix.ranks.processes import skip_garbage_collection

if __name__ == "__main__":
    skip_garbage_collection()

    from torch.distributed.elastic.multiprocessing.errors import record

    from torchmatrix.kit.lightning.launched import train_as_the_command_line_says

    record(train_as_the_command_line_says)(gpus=int(sys.argv[1]))  # `record` hands an exception to the launcher
