name: Set up gsiwd
description: Build gsiwd and put it on the PATH, so that later steps can run RDMA programs without a NIC.

inputs:
  serve:
    description: Also start one daemon for all later steps, which join it with gsiwd run --attach "$GSIWD_SOCKET".
    default: "false"
  flags:
    description: Flags for that daemon, such as --device siw.
    default: ""
  annotations:
    description: Show what gsiwd run --check finds in later steps as annotations, beside the source.
    default: "true"

outputs:
  log:
    description: The daemon's log file.
    value: ${{ steps.gsiwd.outputs.log }}
  pid:
    description: The daemon's process id.
    value: ${{ steps.gsiwd.outputs.pid }}

runs:
  using: composite
  steps:
    - id: gsiwd
      shell: bash
      env:
        GSIWD_SERVE: ${{ inputs.serve }}
        GSIWD_FLAGS: ${{ inputs.flags }}
        GSIWD_ANNOTATIONS: ${{ inputs.annotations }}
      run: '"$GITHUB_ACTION_PATH/packaging/action"'
