package spec

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"gsiw/internal/infiniband"
	"gsiw/internal/nic/model"
	"gsiw/verbs"
)

func TestKeys(t *testing.T) {
	d, err := Parse(" RXE, name=Fast-0 ,mtu=1024,ports=2,Listen=[::ffff:127.0.0.2],max-qp=0x10,max_mr_size=1G,memlock=64MiB,without=SRQ+atomics,")
	if err != nil {
		t.Fatal(err)
	}
	l := d.Model.Limits
	if d.Name != "Fast-0" || d.MTU != verbs.MTU1024 || d.Ports != 2 || d.Listen != netip.MustParseAddr("127.0.0.2") ||
		d.Memlock != 64<<20 || l.MaxQP != 16 || l.MaxMRSize != 1<<30 {
		t.Errorf("got %+v", d)
	}
	if d.Model.Has(model.FeatureSRQ) || d.Model.Has(model.FeatureAtomics) || l.MaxSRQ != 0 || !d.Model.Has(model.FeatureUD) {
		t.Errorf("without srq and atomics the model is %+v", d.Model)
	}
}

func TestInfiniBand(t *testing.T) {
	d, err := Parse("mlx5,transport=InfiniBand,pkeys=0xFFFF + 0X8001+0x2+0x8001")
	if err != nil || d.Model.Transport != verbs.InfiniBand || d.RoCEv1 || !slices.Equal(d.PKeys, []infiniband.PKey{0x8001, 2}) {
		t.Errorf("got %+v, %v", d, err)
	}
}

func TestNames(t *testing.T) {
	for specs, want := range map[string][]string{
		"":                      {"rxe0"},
		"rxe siw rxe":           {"rxe0", "siw0", "rxe1"},
		"rxe rxe,name=rxe0 rxe": {"rxe1", "rxe0", "rxe2"},
	} {
		devices, err := ParseAll(strings.Fields(specs))
		var got []string
		for _, d := range devices {
			got = append(got, d.Name)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q: got %v (%v), want %v", specs, got, err, want)
		}
	}
}

func TestRefusalsNameTheWordAndTheChoices(t *testing.T) {
	for specs, words := range map[string][]string{
		"mlx4":                                {`"mlx4"`, "rxe, siw"},
		"rxe,mut=1024":                        {`"mut"`, "mtu", "max_qp"},
		"rxe,mtu":                             {"mtu", "needs a value"},
		"rxe,mtu=1500":                        {`"1500"`, "256, 512, 1024, 2048, 4096"},
		"rxe,mtu=256,mtu=512":                 {"mtu", "twice"},
		"rxe,ports=0":                         {"ports=0", "from 1 to"},
		"rxe,name=../x":                       {"name=../x", "letters"},
		"rxe,addr=localhost":                  {"addr=localhost", "not an IP address"},
		"rxe,listen=0.0.0.0":                  {"listen=0.0.0.0", "wildcard"},
		"rxe,addr=127.0.0.2,listen=127.0.0.2": {"addr", "private"},
		"rxe,max_sge=1000":                    {"max_sge=1000", "from 0 to 32"},
		"rxe,max_qp=-1":                       {"max_qp=-1", "whole number"},
		"rxe,memlock=99999999999T":            {"memlock", "must be from"},
		"rxe,without=srq,atomics":             {`"atomics"`, "+"},
		"rxe,without=sqr":                     {`"sqr"`, "srq"},
		"rxe,gids=v1":                         {`"v1"`, "v1+v2"},
		"mlx5,transport=ib,gids=v2":           {"gids=v2", "only RoCE"},
		"mlx5,pkeys=0x8001":                   {"transport=ib"},
		"mlx5,transport=ib,pkeys=8001":        {`"8001"`, "0x8001"},
		"mlx5,transport=ib,pkeys=0x8000":      {`"0x8000"`, "not a P_Key"},
		"mlx5,transport=ib,listen=127.0.0.2":  {"listen", "subnet"},
		"siw,transport=roce":                  {`"roce"`, "iwarp"},
		"rxe,name=a siw,name=a":               {`two devices are named "a"`},
		strings.Repeat("rxe ", MaxDevices+1):  {"at most 32"},
	} {
		_, err := ParseAll(strings.Fields(specs))
		for _, word := range words {
			if err == nil || !strings.Contains(err.Error(), word) {
				t.Errorf("%s: got %v, want it to say %s", specs, err, word)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("rxe,name=a,mtu=256,ports=2,addr=::1,max_qp=4k,memlock=0x10,without=ud+mw")
	f.Add("siw,transport=iwarp,listen=127.0.0.2,netdev=lo")
	f.Fuzz(func(t *testing.T, text string) {
		d, err := Parse(text)
		if err == nil && (d.Ports < 1 || d.MTU == 0 || strings.ContainsAny(d.Name, "/\x00")) {
			t.Errorf("%q gave %+v", text, d)
		}
	})
}
