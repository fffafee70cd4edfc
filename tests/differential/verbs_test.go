package differential

// The patterns for a send request that its own QP refuses.
const (
	firstFailure = `\A((?:post_send|bind_mw|invalidate) qp\d .. in RTS(?s:.*?)^\tqp\d .. is in ERR\n(?:.* is in ERR\n)?\tqp\d .. send \d+ `
	flushed      = `)WR_FLUSH_ERR`
)

func init() {
	departures["verbs"] = []departure{
		{name: "wc_flags", driver: "rxe", linux: `(send \d+ .*SUCCESS .* flags) 0x2$`, ours: "${1} 0"},
		{name: "wc_flags", driver: "rxe", linux: `(.C recv \d+ .*SUCCESS .* flags) 0x1 `, ours: "${1} 0 "},
		{name: "wc_flags", driver: "rxe", linux: `(.C recv \d+ .*SUCCESS .* flags) 0x3 `, ours: "${1} 0x2 "},
		{name: "wc_flags", driver: "rxe", linux: `\A(invalidate .* (mw\d)(?s:.*) flags) 0x5 `, ours: "${1} 0x8 invalidated ${2} "},
		{name: "sl", driver: "rxe", linux: ` sl 0 IP `, ours: " sl 2 IP "},

		{name: "local errors", driver: "rxe", linux: firstFailure + `\[bad lkey\] ` + flushed, ours: "${1}LOC_PROT_ERR"},
		{name: "local errors", driver: "rxe", linux: firstFailure + `\[(?:wrong opcode|foreign AH)\] ` + flushed, ours: "${1}LOC_QP_OP_ERR"},
		{name: "local errors", driver: "rxe", linux: firstFailure + `\[nothing to invalidate\] ` + flushed, ours: "${1}MW_BIND_ERR"},
		{name: "local errors", driver: "rxe", linux: `\A(bind_mw (?s:.*) send \d+ (?:\[.*\] )?` + flushed, ours: "${1}MW_BIND_ERR"},
		{name: "SQE", driver: "rxe", linux: `(U[CD] is in) ERR(\n\tqp\d U[CD] send \d+ (?:\[.*\] )?(?:LOC|MW)_)`, ours: "${1} SQE${2}"},

		{name: "receive errors", driver: "rxe", linux: `REM_OP_ERR((?s:.*) \[short\] LOC_QP_OP_ERR)`, ours: "REM_INV_REQ_ERR${1}"},
		{name: "receive errors", driver: "rxe", linux: `(recv \d+ \[short\]) LOC_QP_OP_ERR`, ours: "${1} LOC_LEN_ERR"},
		{name: "receive errors", driver: "rxe", linux: `(recv \d+ \[bad lkey\]) LOC_QP_OP_ERR`, ours: "${1} LOC_PROT_ERR"},
		{name: "receive errors", driver: "rxe", linux: `(.C recv \d+ (?:\[.*\] )?)REM_ACCESS_ERR`, ours: "${1}LOC_ACCESS_ERR"},

		{name: "responder's events", driver: "rxe", linux: `send .*(REM_ACCESS|RETRY_EXC)_ERR`, adds: `event QP_ACCESS_ERR qp\d`},
		{name: "responder's events", driver: "rxe", linux: `send .*(REM_INV_REQ|RETRY_EXC)_ERR`, adds: `event QP_REQ_ERR qp\d`},
		{name: "COMM_EST", driver: "rxe", linux: `post = ok`, adds: `event COMM_EST qp\d`},
		{name: "repeated events", driver: "rxe", linux: `\n\tevent (QP_LAST_WQE_REACHED qp\d again|SQ_DRAINED qp\d unasked)`},
		{name: "solicited errors", driver: "rxe", linux: `has 0 events, for an error`, ours: "has 1 events, for an error"},

		{name: "modify", driver: "rxe", linux: `modify_laxly .*\] = ok`, ours: `modify_laxly .*\] = EINVAL`, parts: true},
		{name: "SRQ limit", driver: "rxe", linux: `\[limit above the size\].* = ok`, ours: `modify_srq .* = EINVAL`, parts: true},
		{name: "read depth", driver: "rxe", linux: `read_too_deep(?s:.*)SUCCESS`, ours: `REM_INV_REQ_ERR`, parts: true},
		{name: "datagram above the MTU", driver: "rxe", linux: `\[above the MTU\] SUCCESS`, ours: `\[above the MTU\] LOC_LEN_ERR`, parts: true},
		{name: "window bounds", driver: "rxe", linux: `\[outside the window\] SUCCESS`, ours: `REM_ACCESS_ERR|UC send`, parts: true},
		{name: "PSN behind", driver: "rxe", linux: `send_behind(?s:.*)SUCCESS`, ours: `RETRY_EXC_ERR`, parts: true},
		{name: "CQ overrun", driver: "rxe", linux: `event CQ_ERR`, ours: `event CQ_ERR(?s:.*)event QP_FATAL`, parts: true},
		{name: "own Q_Key", driver: "rxe", linux: `\[own Q_Key\] SUCCESS`, ours: `UD recv`, parts: true},

		{name: "vendor_part_id", driver: "siw", linux: ` part \d+ ports`, ours: " part 1 ports"},
		{name: "sq_sig_all", driver: "siw", linux: `sig_all changed`, ours: "sig_all as created"},
		{name: "solicited errors", driver: "siw", linux: `has 0 events, for an error`, ours: "has 1 events, for an error"},
		{name: "last WQE", driver: "siw", linux: `is in ERR`, adds: `event QP_LAST_WQE_REACHED qp\d`},
	}
}
