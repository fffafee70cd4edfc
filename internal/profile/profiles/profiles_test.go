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
