package profiles

import (
	"strings"
	"testing"

	"gsiw/internal/profile"
	"gsiw/verbs"
)

func TestEveryProfileHasACardForEachTransport(t *testing.T) {
	for _, p := range All {
		if found, err := Find(p.Name); found != p {
			t.Errorf("Find(%q) gives another profile: %v", p.Name, err)
		}
		for _, transport := range p.Transports {
			card, err := p.Configure(transport, nil)
			if err != nil || card.Model.Transport != transport || card.Open == nil || card.Width == 0 || card.Speed == 0 {
				t.Errorf("%s over %v is incomplete: %+v, %v", p.Name, transport, card, err)
			}
		}
	}
}

func TestRefusalsNameTheWordAndTheChoices(t *testing.T) {
	p := *All[0]
	p.Keys = []profile.Key{{Name: "colour", Choices: []string{"red", "blue"}}}
	_, noProfile := Find("rx")
	_, noTransport := p.Configure(verbs.IWARP, nil)
	_, noValue := p.Configure(verbs.RoCE, map[string]string{"colour": "pink"})
	_, noKey := p.Configure(verbs.RoCE, map[string]string{"size": "1"})
	for want, err := range map[string]error{
		`"rx"; the choices are rxe, siw`:    noProfile,
		`"iwarp", only roce`:                noTransport,
		`"pink"; the choices are red, blue`: noValue,
		`no key "size"`:                     noKey,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v, want one with %s", err, want)
		}
	}
}

// The numbers are those of each driver's query_device and query_port in Linux 6.12,
// less the flags for what no device here has.
func TestClaimsAreThoseOfTheLinuxDriver(t *testing.T) {
	type claims struct {
		caps            profile.DeviceCaps
		message, rdAtom uint32
		pkeys           uint16
		region          uint64
	}
	for name, want := range map[string]claims{
		"rxe roce":    {0x1c001223c06, 1 << 31, 128, 64, 1<<64 - 1},
		"siw iwarp":   {0x200000, 1 << 31, 128, 0, 1<<64 - 1},
		"hns roce":    {0x301400, 1 << 31, 128, 1, 1<<64 - 1},
		"qedr roce":   {0x201080, 1 << 31, 32, 1, 1 << 40},
		"qedr iwarp":  {0x200080, 1 << 31, 32, 0, 1 << 40},
		"irdma roce":  {0x221000, 1<<31 - 1, 127, 1, 1 << 45},
		"irdma iwarp": {0x220000, 1<<31 - 1, 127, 0, 1 << 45},
	} {
		driver, over, _ := strings.Cut(name, " ")
		p, _ := Find(driver)
		c, _ := p.Configure(map[string]verbs.Transport{"roce": verbs.RoCE, "iwarp": verbs.IWARP}[over], nil)
		l := &c.Model.Limits
		if got := (claims{c.Caps(&c.Model), c.MaxMessage, l.MaxQPRdAtom, c.MaxPKeys, l.MaxMRSize}); got != want {
			t.Errorf("%s claims %#x, want %#x", name, got, want)
		}
	}
}
