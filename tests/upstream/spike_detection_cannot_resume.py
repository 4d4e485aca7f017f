"""SpikeDetection cannot load the state that it saved.

Run it with python, in an empty folder. Seen with Lightning 2.6.6.
"""

from lightning.pytorch.callbacks import SpikeDetection

SpikeDetection().load_state_dict(SpikeDetection().state_dict())
