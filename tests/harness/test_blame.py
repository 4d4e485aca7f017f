import pytest

from torchmatrix.machine.blame import is_machine_fault


@pytest.mark.parametrize(
    "said",
    [
        "RuntimeError: CUDA error: out of memory",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "DataLoader worker (pid 7) is killed by signal: Bus error.",
        "Error while creating shared memory segment /dev/shm/nccl-x (size 9637888)",
        "OSError: [Errno 122] Disk quota exceeded",
        "OSError: [Errno 24] Too many open files",
        "libtorch_cpu.so: failed to map segment from shared object",
        "CUDA error: uncorrectable ECC error encountered",
        "*** An error occurred in MPI_Init_thread",
        "Fatal error in internal_Init_thread: Other MPI error, error stack:",
    ],
)
def test_faults_of_the_machine(said):
    assert is_machine_fault(said)


@pytest.mark.parametrize(
    "said",
    [
        "CUDA error: an illegal memory access was encountered",
        "Expected all tensors to be on the same device",
        "ncclInvalidUsage: Duplicate GPU detected",
        "DataLoader worker (pid 7) is killed by signal: Segmentation fault.",
    ],
)
def test_faults_that_a_version_can_have(said):
    assert not is_machine_fault(said)
