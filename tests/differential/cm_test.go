package differential

// docs/connections.md gives the reason for each of these.
func init() {
	const (
		fatal     = ` [local work queue catastrophic error]`
		denied    = ` [local access violation work queue error]`
		anyEvents = `(?: \[.*\])?`
	)
	// after replaces the end of the line that starts with prefix, in a step that makes one of the mistakes.
	after := func(name, mistakes, prefix, linux, ours string) departure {
		pattern := `\A(mistake id\d (?:` + mistakes + `)\n(?s:.*)\t` + prefix + `)` + linux + `$`
		return departure{name: name, driver: "siw", linux: pattern, ours: "${1}" + ours}
	}
	const (
		send        = `send 100 .*`
		refusedRead = `read 100 (?:bad rkey|out of bounds|no rights)`
		badWrite    = `write 100 (?:bad rkey|out of bounds|no rights)`
		badLKey     = `(?:write|read) 100 bad lkey`
		badReceive  = `send 100 (?:short receive|bad receive lkey)`
	)
	departures["cm"] = []departure{
		{name: "state after a disconnect", driver: "siw", linux: `\A(query_qp id\d state) 4\z`, ours: "${1} 6"},

		after("event for a Terminate", send, "requester events:", "", fatal),
		after("event for a Terminate", badWrite, "requester events:", "", denied),
		after("event for a Terminate", badLKey, "responder events:", "", fatal),
		after("event for a refused message", `send 100 no receive`, "responder events:", "", fatal),
		after("event for a refused message", `write 100 bad rkey`, "responder events:", "", denied),
		after("refused read", refusedRead, `id\d request: `, "Work Request Flushed Error", "remote access error"),
		after("refused read", refusedRead, "responder events:", ` \[invalid request local work queue error\]`, denied),
		after("bad local key", `write 100 bad lkey`, `id\d request: `, "local QP operation error", "local protection error"),
		after("bad local key", `send 100 bad receive lkey`, `id\d receive: `, "general error", "local protection error"),
		after("error told twice", badLKey, "requester events:", anyEvents, ""),
		after("error told twice", badReceive, "responder events:", anyEvents, ""),
	}
}
