"""What the recorder is told to do in a training command, and what it writes down. Both sides use these records.

Each process that trains writes one file of JSON lines, `RANK.N.trace`, where N counts the processes of that rank.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Dict, List, Optional

# The controller reads these annotations as it decodes, and a user's own environment may have Python 3.8.
# ruff: noqa: UP006, UP035, UP045

ORDERS = "TORCHMATRIX_RECORDING"  # the variable that names a file with the Orders
LOADED = "loaded"  # a file beside the traces: some process imported torch with the recorder in place

# The kinds of tensors that are recorded at a step
INITIAL_WEIGHTS, INITIAL_BUFFERS = "initial-weights", "initial-buffers"  # of modules that are called for the first time
BEFORE, GRADIENTS, AFTER, BUFFERS = "before", "gradients", "after", "buffers"  # weights before and after the update


@dataclass(frozen=True)
class Orders:
    traces: str  # a folder
    steps: int  # it waits to be stopped at the start of the step after these
    only_time: bool = False
    store: str = ""  # a folder for tensors: it writes them there, unless it has a leader
    first_stored: int = 0  # the steps before this index were bitwise the same, and are neither stored nor followed
    leader: str = ""  # the traces of the run whose weights and gradients it takes over at each step
    nudge: int = 0  # it moves the leader's weights by this many units in the last place
    seed: Optional[int] = None
    same_draws: bool = False  # it draws random numbers in a way that every torch shares
    watch: List[str] = field(default_factory=list)  # classes, and their attributes, that known issues ask about


@dataclass(frozen=True)
class Group:
    """Some tensors. Their file in the store is named by the digest."""

    kind: str
    digest: str
    size: int  # in bytes


@dataclass(frozen=True)
class Distance:
    """Of one tensor from the leader's."""

    norm: Optional[float]  # of the difference; None where NaN or infinity is on one side only
    scale: float  # the norm of the leader's tensor, or for AFTER that of its update
    epsilon: float  # of its dtype; 0 for whole numbers
    shapes: str = ""  # both, where they differ


@dataclass(frozen=True)
class Sample:
    """Enough of a tensor of data to tell another one from one that was only rounded otherwise."""

    digest: str
    value: float = 0.0  # a weighted sum
    margin: float = 0.0  # by how much rounding could move that; 0 for whole numbers


@dataclass(frozen=True)
class Step:
    optimizer: str  # its class and its number, such as "AdamW 1"
    seconds: float  # since the step before
    memory: int  # the process's peak so far, in bytes
    gpu_memory: int
    weight_bytes: int
    groups: List[Group] = field(default_factory=list)
    distances: Dict[str, Dict[str, Distance]] = field(default_factory=dict)  # by kind, and then by name
    rates: List[float] = field(default_factory=list)  # the learning rate of each parameter group
    loss: Optional[float] = None  # the sum of all that backward() was called on
    finite: bool = True
    batches: Dict[str, Sample] = field(default_factory=dict)  # from loaders, which may have fetched ahead
    inputs: Dict[str, Sample] = field(default_factory=dict)  # of the first module of each forward pass
    derived: Dict[str, Sample] = field(default_factory=dict)  # inputs and targets that a module may have computed
    modes: Dict[str, bool] = field(default_factory=dict)  # whether each layer was in train mode
    draws: List[str] = field(default_factory=list)  # the generators' states around each forward pass that drew
    generators: Dict[str, str] = field(default_factory=dict)  # the state of each that has been used
    epsilon: float = 0.0  # of the coarsest arithmetic in the forward pass
    epochs_ended: int = 0
    epoch_length: int = 0  # in batches; 0 where no loader tells


@dataclass(frozen=True)
class About:
    """What the process had in use at its first step."""

    ranks: int
    modules: Dict[str, str]  # each imported top-level module -> its __version__, or nothing
    settings: Dict[str, str]  # of Orders.watch: "Class" -> "", and "Class.attribute" -> its value
    gpu: str = ""  # its name
    compiled: bool = False


@dataclass(frozen=True)
class Line:
    step: Optional[Step] = None
    about: Optional[About] = None
    stopped: bool = False  # it had another step to take
    error: str = ""  # a fault of the recorder's own
