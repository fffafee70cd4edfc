// Package profiles is the table of every profile.
package profiles

import (
	"fmt"
	"strings"

	"gsiw/internal/profile"
	"gsiw/internal/profile/efa"
	"gsiw/internal/profile/hns"
	"gsiw/internal/profile/irdma"
	"gsiw/internal/profile/mlx5"
	"gsiw/internal/profile/qedr"
	"gsiw/internal/profile/rxe"
	"gsiw/internal/profile/siw"
	"gsiw/internal/profile/zxdh"
)

// All lists the profiles. The first is the default.
var All = []*profile.Profile{
	rxe.Profile,
	siw.Profile,
	hns.Profile,
	qedr.Profile,
	irdma.Profile,
	zxdh.Profile,
	mlx5.Profile,
	efa.Profile,
}

// Find returns the profile with the given name.
func Find(name string) (*profile.Profile, error) {
	var names []string
	for _, p := range All {
		if p.Name == name {
			return p, nil
		}
		names = append(names, p.Name)
	}
	return nil, fmt.Errorf("unknown profile %q; the choices are %s", name, strings.Join(names, ", "))
}
