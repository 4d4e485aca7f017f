"""With dispatch_batches, skip_first_batches skips too few.

Run it with torchrun --nproc-per-node=2. Seen with Accelerate 1.15.0.
"""

import torch
from accelerate import Accelerator, DataLoaderConfiguration

accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=True))
loader = accelerator.prepare(torch.utils.data.DataLoader(torch.arange(12), batch_size=2))
whole = [batch.tolist() for batch in loader]
rest = [batch.tolist() for batch in accelerator.skip_first_batches(loader, 1)]
assert rest == whole[1:], f"of {whole}, skipping one leaves {rest}"
