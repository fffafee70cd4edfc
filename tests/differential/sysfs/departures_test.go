package sysfs

import "regexp"

// A departure is a set of questions to which gsiwd gives another answer than Linux.
type departure struct {
	question string // a regular expression
	answer   string // one for gsiwd's whole answer, which is empty if it lacks the file
	reason   string
}

func (d departure) covers(question, answer string) bool {
	return regexp.MustCompile(d.question).MatchString(question) && regexp.MustCompile(`^(`+d.answer+`)$`).MatchString(answer)
}

// docs/devices.md has this list for users.
var departures = []departure{
	{`/power(/|$)`, ``, "the devices have no power management"},
	{`/umad0$`, ``, "there is no umad device: RoCE has no subnet manager"},
	{`/ports/1/cm_[rt]x_`, ``, "the connection manager keeps no counters"},
	{`/ports/1/gid(s|_attrs/\w+)/32$`, ``, "the GID table has 32 entries and not 1024, so that a run starts quickly"},
	{`0/device(/net|$)`, `.+`, "a software device has device/net, where scripts written for hardware find its interface"},
	{`/ports/1/counters|siw0/ports/1/hw_counters`, `.+`, "every profile has the counters of hardware and of rxe"},
	{`^rdma statistic( mode| mode supported|.* link siw0/1)?$`, `.*status 0\$`, "so siw has statistics"},
	{`/lifespan$`, `100644 0:0 size 4096 "0\$"`, "counters are never cached"},
	{`siw0/ports/1/cap_mask$`, `100444 0:0 size 4096 "0x00010000\$"`, "device management does not work, so it is not advertised"},
	{`^rdma -d dev$`, `rxe0: .*status 0\$`, "nor is path migration, or a change of port"},
	{`^rdma resource( show rxe0)?$`, `rxe0: pd 2 cq 1 qp 2 cm_id 1 mr 1 ctx 1 srq 1 \$status 0\$`, "QP1 takes no PD, CQ or QP"},
	{`^rdma resource show mr$`, `dev \w+ mrn  rkey \w+ lkey \w+ mrlen 16 pdn  pid  comm walk \$status 0\$`, "keys are shown as they are to root"},
	{`^rdma `, `Error: gsiwd.*\$error: Operation not permitted\$status 1\$`, "a refusal says why"},

	{`: (open O_NOFOLLOW \| O_NOCTTY.*|statx? AT_SYMLINK_NOFOLLOW|(mkdir|mknod|unlink|rename|chmod|chown|touch) \w+) with another directory$`, `ENOENT|EACCES`,
		"a tree walker's calls are not trapped, so they miss an absolute path that comes with a real directory"},
	{`/: (unlink|rename) `, `EACCES|ENOTDIR`, "the removal of a name that ends in a slash is refused, but for another cause"},
	{`/types/9: (open|fd) `, `100444 0:0 size 0|ESPIPE|6e736673|"mnt:.*`, "an empty GID's attribute, once open, is a namespace, whose read fails with no trap"},
	{`^/sys/.*: fd mmap$`, `ok`, "an attribute is a file of tmpfs"},
	{`^/dev/infiniband/\w+: fd (p?read|write|mmap|fstatfs|fchmod|name)`, `.+`, "an open node is a memfd or a pipe, on which only commands are trapped"},
}
