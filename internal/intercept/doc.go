// Package intercept runs a tree of unmodified programs with a uapi.Kernel in
// the place of Linux's RDMA subsystem, and needs no privilege to do so.
//
// Four processes take part, all of them this executable:
//
//	front       what the user started; mirrors the command's status (Supervise)
//	keeper      its child; clears up if the front and the supervisor are killed
//	supervisor  its child; answers trapped calls until the tree is gone (Start)
//	launcher    its child; installs the seccomp filter and becomes the command
//
// docs/interception.md explains the mechanism and its limits.
package intercept
