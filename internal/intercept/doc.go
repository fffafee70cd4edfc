// Package intercept runs a tree of unmodified programs with a uapi.Kernel in
// the place of Linux's RDMA subsystem, and needs no privilege to do so.
//
// Three processes take part, all of them this executable:
//
//	front       what the user started; mirrors the command's status (Supervise)
//	supervisor  its child; answers trapped calls until the tree is gone (Start)
//	launcher    its child; installs the seccomp filter and becomes the command
//
// docs/interception.md explains the mechanism and its limits.
package intercept
