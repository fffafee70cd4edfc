version: "2"

run:
  timeout: 15m
  allow-parallel-runners: true

linters:
  default: standard
  enable: [depguard]
  settings:
    # The layers of docs/architecture.md, lowest first. Each imports only itself and those below it.
    depguard:
      rules:
        base:
          list-mode: lax
          files: ["!$test", "**/verbs/*.go", "**/internal/engine/**", "**/internal/fault/**", "**/internal/trace/**",
            "**/control/*.go", "**/internal/ctlproto/**", "**/internal/arena/**", "**/internal/netdev/**", "**/internal/stack/**",
            "**/internal/spool/**", "**/internal/fifo/**", "**/internal/uapi/*.go"]
          allow: [gsiw/verbs, gsiw/internal/engine, gsiw/internal/fault, gsiw/internal/trace, gsiw/control,
            gsiw/internal/ctlproto, gsiw/internal/arena, gsiw/internal/netdev, gsiw/internal/stack, gsiw/internal/spool,
            gsiw/internal/fifo, gsiw/internal/uapi$]
          deny: &upward [{pkg: gsiw/, desc: it is in a higher layer}]
        formats:
          list-mode: lax
          files: ["!$test", "**/wire/**", "**/internal/infiniband/**", "**/internal/mad/**"]
          allow: [gsiw/verbs, gsiw/internal/engine, gsiw/internal/fault, gsiw/internal/trace, gsiw/control,
            gsiw/internal/ctlproto, gsiw/internal/arena, gsiw/internal/netdev, gsiw/internal/stack, gsiw/internal/spool,
            gsiw/internal/fifo, gsiw/internal/uapi$, gsiw/wire, gsiw/internal/infiniband, gsiw/internal/mad]
          deny: *upward
        protocols:
          list-mode: lax
          files: ["!$test", "**/qp/*.go", "**/cq/*.go", "**/mr/*.go", "**/reset/*.go", "**/internal/transport/**"]
          allow: [gsiw/verbs, gsiw/internal/engine, gsiw/internal/fault, gsiw/internal/trace, gsiw/control,
            gsiw/internal/ctlproto, gsiw/internal/arena, gsiw/internal/netdev, gsiw/internal/stack, gsiw/internal/spool,
            gsiw/internal/fifo, gsiw/internal/uapi$, gsiw/wire, gsiw/internal/infiniband, gsiw/internal/mad, gsiw/qp, gsiw/cq,
            gsiw/mr, gsiw/reset, gsiw/internal/transport]
          deny: *upward
        network:
          list-mode: lax
          files: ["!$test", "**/internal/network/**", "**/internal/capture/**"]
          allow: [gsiw/verbs, gsiw/internal/engine, gsiw/internal/fault, gsiw/internal/trace, gsiw/control,
            gsiw/internal/ctlproto, gsiw/internal/arena, gsiw/internal/netdev, gsiw/internal/stack, gsiw/internal/spool,
            gsiw/internal/fifo, gsiw/internal/uapi$, gsiw/wire, gsiw/internal/infiniband, gsiw/internal/mad, gsiw/qp, gsiw/cq,
            gsiw/mr, gsiw/reset, gsiw/internal/transport, gsiw/internal/network, gsiw/internal/capture]
          deny: *upward
        device:
          list-mode: lax
          files: ["!$test", "**/internal/nic/**"]
          allow: [gsiw/verbs, gsiw/internal/engine, gsiw/internal/fault, gsiw/internal/trace, gsiw/control,
            gsiw/internal/ctlproto, gsiw/internal/arena, gsiw/internal/netdev, gsiw/internal/stack, gsiw/internal/spool,
            gsiw/internal/fifo, gsiw/internal/uapi$, gsiw/wire, gsiw/internal/infiniband, gsiw/internal/mad, gsiw/qp, gsiw/cq,
            gsiw/mr, gsiw/reset, gsiw/internal/transport, gsiw/internal/network, gsiw/internal/capture, gsiw/internal/nic]
          deny: *upward
        hosts:
          list-mode: lax
          files: ["!$test", "**/internal/cm/**", "**/internal/host/*.go", "**/internal/local/**", "**/internal/rack/**",
            "**/internal/inject/**"]
          allow: [gsiw/verbs, gsiw/internal/engine, gsiw/internal/fault, gsiw/internal/trace, gsiw/control,
            gsiw/internal/ctlproto, gsiw/internal/arena, gsiw/internal/netdev, gsiw/internal/stack, gsiw/internal/spool,
            gsiw/internal/fifo, gsiw/internal/uapi$, gsiw/wire, gsiw/internal/infiniband, gsiw/internal/mad, gsiw/qp, gsiw/cq,
            gsiw/mr, gsiw/reset, gsiw/internal/transport, gsiw/internal/network, gsiw/internal/capture, gsiw/internal/nic,
            gsiw/internal/cm, gsiw/internal/host$, gsiw/internal/local, gsiw/internal/rack, gsiw/internal/inject]
          deny: *upward
        profiles:
          list-mode: lax
          files: ["!$test", "**/internal/profile/**"]
          allow: [gsiw/verbs, gsiw/internal/engine, gsiw/internal/fault, gsiw/internal/trace, gsiw/control,
            gsiw/internal/ctlproto, gsiw/internal/arena, gsiw/internal/netdev, gsiw/internal/stack, gsiw/internal/spool,
            gsiw/internal/fifo, gsiw/internal/uapi$, gsiw/wire, gsiw/internal/infiniband, gsiw/internal/mad, gsiw/qp, gsiw/cq,
            gsiw/mr, gsiw/reset, gsiw/internal/transport, gsiw/internal/network, gsiw/internal/capture, gsiw/internal/nic,
            gsiw/internal/cm, gsiw/internal/host$, gsiw/internal/local, gsiw/internal/rack, gsiw/internal/inject,
            gsiw/internal/profile]
          deny: *upward
        observers:
          list-mode: lax
          files: ["!$test", "**/internal/observe/**", "**/internal/check/**"]
          allow: [gsiw/verbs, gsiw/internal/engine, gsiw/internal/fault, gsiw/internal/trace, gsiw/control,
            gsiw/internal/ctlproto, gsiw/internal/arena, gsiw/internal/netdev, gsiw/internal/stack, gsiw/internal/spool,
            gsiw/internal/fifo, gsiw/internal/uapi$, gsiw/wire, gsiw/internal/infiniband, gsiw/internal/mad, gsiw/qp, gsiw/cq,
            gsiw/mr, gsiw/reset, gsiw/internal/transport, gsiw/internal/network, gsiw/internal/capture, gsiw/internal/nic,
            gsiw/internal/cm, gsiw/internal/host$, gsiw/internal/local, gsiw/internal/rack, gsiw/internal/inject,
            gsiw/internal/profile, gsiw/internal/observe, gsiw/internal/check]
          deny: *upward
        kernel:
          list-mode: lax
          files: ["!$test", "**/internal/host/kernel/**", "**/internal/spec/**", "**/internal/uapi/*/**"]
          allow: [gsiw/verbs, gsiw/internal/engine, gsiw/internal/fault, gsiw/internal/trace, gsiw/control,
            gsiw/internal/ctlproto, gsiw/internal/arena, gsiw/internal/netdev, gsiw/internal/stack, gsiw/internal/spool,
            gsiw/internal/fifo, gsiw/internal/uapi, gsiw/wire, gsiw/internal/infiniband, gsiw/internal/mad, gsiw/qp, gsiw/cq,
            gsiw/mr, gsiw/reset, gsiw/internal/transport, gsiw/internal/network, gsiw/internal/capture, gsiw/internal/nic,
            gsiw/internal/cm, gsiw/internal/host, gsiw/internal/local, gsiw/internal/rack, gsiw/internal/inject,
            gsiw/internal/profile, gsiw/internal/observe, gsiw/internal/check, gsiw/internal/spec]
          deny: *upward
        processes:
          list-mode: lax
          files: ["!$test", "**/internal/cluster/**", "**/internal/shared/**", "**/internal/intercept/**",
            "**/internal/attach/**", "**/internal/procmem/**"]
          allow: [gsiw/verbs, gsiw/internal/engine, gsiw/internal/fault, gsiw/internal/trace, gsiw/control,
            gsiw/internal/ctlproto, gsiw/internal/arena, gsiw/internal/netdev, gsiw/internal/stack, gsiw/internal/spool,
            gsiw/internal/fifo, gsiw/internal/uapi, gsiw/wire, gsiw/internal/infiniband, gsiw/internal/mad, gsiw/qp, gsiw/cq,
            gsiw/mr, gsiw/reset, gsiw/internal/transport, gsiw/internal/network, gsiw/internal/capture, gsiw/internal/nic,
            gsiw/internal/cm, gsiw/internal/host, gsiw/internal/local, gsiw/internal/rack, gsiw/internal/inject,
            gsiw/internal/profile, gsiw/internal/observe, gsiw/internal/check, gsiw/internal/spec, gsiw/internal/cluster,
            gsiw/internal/shared, gsiw/internal/intercept, gsiw/internal/attach, gsiw/internal/procmem]
          deny: *upward
    errcheck:
      # A command has nowhere to report that it could not print.
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
