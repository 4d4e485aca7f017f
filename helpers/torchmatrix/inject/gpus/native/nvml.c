// NVML, by which torch counts GPUs without starting the driver.
#include "simulation.h"

enum { NVML_OK = 0 };

int nvmlInit(void) { return NVML_OK; }
int nvmlInit_v2(void) { return NVML_OK; }
int nvmlShutdown(void) { return NVML_OK; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = installed_gpus();
    return NVML_OK;
}
