package fault

import (
	"strings"
	"testing"
)

var spellings = map[string]string{
	"throttle,to=2.5 gbit/s,nodes=a+b":             "throttle,to=2500Mbit,node=a+b",
	"partition,node=a+b,after=3":                   "partition,nodes=a+b,after=3",
	"kill,for=1s,nodes=a":                          "kill,node=a,for=1s",
	"reset":                                        "reset",
	" Reset , after = 100 , silent ":               "reset,silent,after=100",
	"reset,silent=false,after=0":                   "reset,after=0",
	"port_down,for=0.5s,settle=1500us,device=a0":   "port-down,settle=1.5ms,dev=a0,for=500ms",
	"doorbell-overflow,recover=no":                 "doorbell-overflow,recover=false",
	"doorbell-overflow,recover":                    "doorbell-overflow",
	"event,type=IBV_EVENT_CQ_ERR":                  "event,type=cq_err",
	"verb-error,verb=ibv_create_qp_ex,errno=12":    "verb-error,verb=create_qp,errno=ENOMEM",
	"verb-error,verb=connect":                      "verb-error,verb=rdma_connect,errno=EIO",
	"verb-error,verb=reg_mr,errno=-eopnotsupp":     "verb-error,verb=reg_mr,errno=ENOTSUP",
	"wc-error,status=IBV_WC_RETRY_EXC_ERR":         "wc-error,status=retry_exc_err",
	"wc-error,op=recv,vendor=0x800F3":              "wc-error,status=general_err,vendor=0x800f3,op=recv",
	"stall,op=IBV_WR_RDMA_WRITE_WITH_IMM+atomic":   "stall,op=write_imm+atomic",
	"drop,prob=1%,peer=::ffff:127.0.0.2":           "drop,peer=127.0.0.2,prob=0.01",
	"drop,psn=010,try=2,qpn=0x11":                  "drop,qpn=17,psn=10,try=2",
	"stall,for=60m,at=600s":                        "stall,at=10m,for=1h",
	"drop,op=rtu,at=0":                             "drop,op=cm_rtu,at=0s",
	"drop,peer=::ffff:10.1.2.3/112,len=4096..1MiB": "drop,peer=10.1.0.0/16,len=4K..1M",
	"drop,peer=fe80::1%eth0,len= 0 .. 0x10":        "drop,peer=fe80::1,len=..16",
	"stall,len=1025b..,comm=a + b,dev=x+y":         "stall,dev=x+y,comm=a+b,len=1025..",
	"stall,len=0,comm=g++":                         "stall,comm=g++,len=0",
	"reset,after=2,on=ibv_reg_mr":                  "reset,on=reg_mr,after=2",
	"delay,by=5µs,op=cm+ack":                       "delay,by=5us,op=ack+cm",
}

func TestNamesAreAcceptedAsTyped(t *testing.T) {
	for text, want := range spellings {
		if r, err := Parse(text); err != nil || r.String() != want {
			t.Errorf("%q gives %q, %v; want %q", text, r, err, want)
		}
	}
}

func TestRefusalsNameTheWordAndTheChoices(t *testing.T) {
	for text, want := range map[string]string{
		"":                            `unknown action ""; choose from reset, remove`,
		"rest":                        `unknown action "rest"; choose from reset, remove`,
		"reset,psn=3":                 `reset has no key "psn"; its keys are silent, node, dev`,
		"reset,after":                 "after needs a value",
		"reset,after=1,after=2":       "after is given twice",
		"reset,count=2":               "count needs after=",
		"reset,for=100":               `"100" is not a time with a unit`,
		"reset,op=ack":                `unknown operation "ack"; choose from request, send`,
		"drop,op=recv":                `unknown operation "recv"`,
		"drop,op=cm,qp=1":             "belong to no QP",
		"drop,prob=5":                 `"5" is not a probability`,
		"drop,prob=NaN":               `"NaN" is not a probability`,
		"drop,qp=0":                   `"0" is not a whole number from 1`,
		"drop,peer=host":              `"host" is not an IP address`,
		"drop,peer=10.0.0.0/33":       "or a prefix such as",
		"drop,len=1M..4K":             "ends before it starts",
		"drop,len=..":                 "has neither end",
		"drop,len=4K-1M":              "a range is 4K..1M",
		"drop,len=5G":                 "not a size of up to 4G",
		"wc-error,op=recv,len=4":      "only their sender knows",
		"drop,on=reg_mr":              `drop has no key "on"`,
		"reset,on=reg_mr,op=send":     "choose one",
		"reset,comm=./server":         "without its directory",
		"reset,dev=+":                 "names nothing",
		"throttle,to=1Gbps":           "such as 100Mbit",
		"freeze":                      "needs a key such as node=",
		"delay":                       "needs a key such as by=",
		"event":                       "needs a key such as type=",
		"wc-error,status=retry":       `unknown status "retry"; choose from loc_len_err`,
		"wc-error,status=success":     "not an error",
		"verb-error,verb=ibv_poll_cq": "cannot make the call fail; use wc-error",
		"verb-error,verb=x":           `unknown verb "x"; choose from open_device`,
		"verb-error,errno=EFOO":       `unknown errno "EFOO"`,
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v; want %q", text, err, want)
		}
	}
}

func TestEveryVerbHasAName(t *testing.T) {
	for v := VerbOpenDevice; v < NumVerbs; v++ {
		if got, err := ParseVerb(v.String()); got != v || v.String() == "" {
			t.Errorf("verb %d is %q, which reads as %d, %v", v, v, got, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for text := range spellings {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := Parse(text)
		if err != nil || len(r.String()) > maxRuleLen {
			return
		}
		if again, err := Parse(r.String()); err != nil || again != r {
			t.Fatalf("%q prints as %q, which reads as %q, %v", text, r, again, err)
		}
	})
}
