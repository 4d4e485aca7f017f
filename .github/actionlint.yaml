# The GPU runners' label comes from the variable GPU_RUNNER, so no custom label needs listing here.
config-variables:
  - GPU_RUNNER
  - GPU_TARGET
  - GPU_WEEKS
