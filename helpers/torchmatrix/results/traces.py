"""What the recorder is told to do in a training command, and what it writes down. Both sides use these records.

Each process writes one file of JSON lines, `RANK.N.trace`, where N counts the processes of that rank.

A *digest* tells whether values are bitwise the same. A *sketch* is a few sums of them with fixed random signs: the
distance between two sketches is about that between the tensors.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Optional

# Optional, and not `| None`: the controller reads these annotations as it decodes, also on Python 3.9.
# ruff: noqa: UP045

ORDERS = "TORCHMATRIX_RECORDING"  # the variable that names a file with the Orders
LOADED = "loaded"  # a file beside the traces: some process imported torch with the recorder in place

# The kinds of tensors that are recorded at a step
INITIAL_WEIGHTS, INITIAL_BUFFERS = "initial-weights", "initial-buffers"  # of modules that are called for the first time
BEFORE, GRADIENTS, AFTER, BUFFERS = "before", "gradients", "after", "buffers"  # weights before and after the update
UPDATE, STATE = "update", "state "  # only sketched. The latter is followed by a key, such as exp_avg
BETWEEN = "between"  # only sketched: what changed the weights since the step before, where anything did
FORWARD = "forward"  # only digested: what the outermost modules returned
DTENSOR, FLAT = "dtensor", "flat"
DIGESTS = 1 << 52  # sums of digests wrap around here, so that any reader of JSON can hold them
WHOLE_MODEL = "the model"  # the name of the outermost module


@dataclass(frozen=True)
class Orders:
    traces: str  # a folder
    steps: int  # it waits to be stopped at the start of the step after these
    goes_on: bool = False  # it is the user's own run, so after those steps only the recording ends
    only_time: bool = False
    detailed: bool = False  # it samples the output of every layer at every step, and not only at the first
    store: str = ""  # a folder for tensors: it writes them there, unless it has a leader
    first_stored: int = 0  # the steps before this index were bitwise the same, and are neither stored nor followed
    stores_initial: bool = True  # the initial weights too
    leader: str = ""  # the traces of the run whose weights and gradients it takes over at each step
    leaders_names: dict[str, str] = field(default_factory=dict)  # of the tensors that it names otherwise
    gathers: bool = False  # it stores or follows the whole of a DTensor, since the other side shards it otherwise
    nudge: float = 0.0  # it moves each of the leader's weights by this fraction, up or down
    seed: Optional[int] = None
    same_draws: bool = False  # it draws random numbers in a way that every torch shares
    without_dropout: bool = False
    watch: list[str] = field(default_factory=list)  # classes, and their attributes, that known issues ask about
    moved: dict[str, str] = field(default_factory=dict)  # a folder on Python's path, and the copy to import from


@dataclass(frozen=True)
class TensorGroup:
    """Some tensors in the store. Their file is named by the digest."""

    kind: str
    digest: str


@dataclass(frozen=True)
class Distance:
    """Of one tensor from the leader's. For AFTER, both scales are the norms of the updates."""

    norm: Optional[float]  # of the difference; None where NaN or infinity is on one side only
    scale: float  # the norm of the leader's tensor
    own_scale: float
    epsilon: float  # of its dtype; 0 for whole numbers
    size: int = 1  # in elements
    weight: float = 0.0  # for AFTER, the norm of the weight
    along: float = 0.0  # for AFTER, the difference times the weight, which is what a lost decay leaves
    unlike: str = ""  # both shapes or both dtypes, where they differ


@dataclass(frozen=True)
class Sample:
    """Enough of a tensor to tell another one from one that was only rounded otherwise."""

    digest: str
    shape: list[int]
    dtype: str
    epsilon: float = 0.0
    norm: float = 0.0  # of the values that were sketched
    sketch: list[float] = field(default_factory=list)
    total: list[float] = field(default_factory=list)  # a sketch of the sum of its rows, however they are batched


@dataclass(frozen=True)
class Layer:
    """One call of a module, in the order in which the calls ended."""

    name: str
    kind: str  # its class
    output: Sample


@dataclass(frozen=True)
class Settings:
    """Of one parameter group."""

    optimizer: str  # its class
    size: int  # in elements
    values: dict[str, list[float]]


@dataclass(frozen=True)
class Step:
    """All the calls of optimizers that follow one backward pass. Each call writes a part, and the reader joins them."""

    number: int  # counted from 1
    seconds: float = 0.0  # since the step before, without the recorder's own
    memory: int = 0  # the process's peak so far, in bytes
    gpu_memory: int = 0
    weight_bytes: int = 0
    initial_bytes: int = 0
    weight_epsilon: float = 0.0
    weight_norm: float = 0.0  # as the sketches see it
    sharding: str = ""  # DTENSOR or FLAT, where the optimizer holds only this rank's part of the weights
    digests: dict[str, int] = field(default_factory=dict)  # by kind. Each is a sum, so no name or order matters
    sketches: dict[str, list[float]] = field(default_factory=dict)  # by kind
    names: list[str] = field(default_factory=list)  # of the parameters that have a gradient
    norms: list[Optional[float]] = field(default_factory=list)  # of those gradients; None for NaN or infinity
    settings: list[Settings] = field(default_factory=list)
    initial: dict[str, str] = field(default_factory=dict)  # each tensor that is seen for the first time -> its digest
    groups: list[TensorGroup] = field(default_factory=list)
    distances: dict[str, dict[str, Distance]] = field(default_factory=dict)  # by kind, and then by name
    loss: Optional[float] = None  # the sum of all that backward() was called on; None for NaN or infinity
    passes: int = 0  # backward
    skipped: int = 0  # steps that a gradient scaler left out since the one before
    batches: dict[str, Sample] = field(default_factory=dict)  # from loaders, which may have fetched ahead
    inputs: dict[str, Sample] = field(default_factory=dict)  # of the first module of each forward pass
    derived: dict[str, Sample] = field(default_factory=dict)  # inputs and targets that a module may have computed
    keywords: dict[str, str] = field(default_factory=dict)  # the numbers and flags among those inputs
    output: Optional[Sample] = None  # the last that a module gave in the first pass
    layers: list[Layer] = field(default_factory=list)
    modes: dict[str, str] = field(default_factory=dict)  # each layer that has modes -> its class and its mode
    draws: list[str] = field(default_factory=list)  # the generators' states around each forward pass that drew
    generators: dict[str, str] = field(default_factory=dict)  # the state of each that has been used
    arithmetic: dict[str, str] = field(default_factory=dict)  # the dtypes and switches that decide how it rounds
    epsilon: float = 0.0  # of the coarsest arithmetic in the forward pass
    epochs_ended: int = 0
    epoch_length: int = 0  # in batches; 0 where no loader tells


@dataclass(frozen=True)
class Output:
    """A call of a module that is inside no other."""

    after: int  # steps
    module: str
    parameters: int  # how many tensors it holds, which tells a model from its parts under any name
    inputs: list[Sample]
    outputs: dict[str, Sample]
    epsilon: float
    trains: bool = False  # it is part of the next step, if one follows
    layers: list[Layer] = field(default_factory=list)


@dataclass(frozen=True)
class Saved:
    """The tensors that were written to a file."""

    after: int  # steps
    file: str  # empty for a stream
    tensors: dict[str, Sample]
    sharded: bool = False


@dataclass(frozen=True)
class About:
    """What the process had in use at its first step or, until then, at its first forward pass."""

    ranks: int
    python: str  # the program
    prefix: str  # its environment
    threads: int
    seeded: bool  # torch's generator had been given a seed
    modules: dict[str, str]  # each imported top-level module -> its __version__, or nothing
    places: dict[str, str]  # and the folder that it was found in
    settings: dict[str, str]  # of Orders.watch: "Class" -> "", and "Class.attribute" -> its value
    attributes: dict[str, str]  # the numbers and flags of each layer and config, and the dtypes
    gpu: str = ""  # its name


@dataclass(frozen=True)
class Line:
    step: Optional[Step] = None
    output: Optional[Output] = None
    saved: Optional[Saved] = None
    about: Optional[About] = None
    unseen: str = ""  # what the recorder had to leave out
    stopped: bool = False  # it had another step to take
    error: str = ""  # a fault of the recorder's own


@dataclass(frozen=True)
class Trace:
    """One run of a command."""

    ranks: dict[int, list[Step]]  # those that took a step. Processes that follow each other count on
    outputs: dict[int, list[Output]]  # by rank: the forward passes outside training
    saved: list[Saved]
    about: Optional[About]  # of the lowest rank
    stopped: bool = False  # the command had more steps to take
    unseen: list[str] = field(default_factory=list)

    @property
    def length(self) -> int:
        return max(map(len, self.ranks.values()), default=0)

    def up_to(self, steps: int) -> Trace:
        """As if it had been stopped at the start of the step after these."""
        outputs = {rank: [each for each in own if each.after <= steps] for rank, own in self.outputs.items()}
        return replace(
            self,
            ranks={rank: own[:steps] for rank, own in self.ranks.items() if steps},
            outputs={rank: own for rank, own in outputs.items() if own},
            saved=[each for each in self.saved if each.after <= steps],
            stopped=self.stopped or self.length > steps,
        )

    @property
    def is_empty(self) -> bool:
        return not (self.ranks or self.outputs)
