package nic

import (
	"gsiw/internal/nic/model"
	"gsiw/verbs"
)

// AH is an address handle.
type AH struct {
	// Destroyed, if not nil, is called as it goes.
	Destroyed func()

	pd   *PD
	num  uint32
	attr verbs.AHAttr
}

// CreateAH makes an address handle, if its destination can be reached.
func (pd *PD) CreateAH(attr verbs.AHAttr) (ah *AH, err error) {
	c := pd.ctx
	if err = c.allow(model.FeatureUD, "address handles"); err != nil {
		return nil, err
	}
	if _, _, err = c.dev.resolve(&attr); err != nil {
		return nil, err
	}
	ah = &AH{pd: pd, attr: attr}
	if ah.num, err = c.registry.ahs.Add(ah); err != nil {
		return nil, err
	}
	c.ahs[ah.num] = ah
	pd.users++
	return ah, nil
}

// Num returns the number by which requests name the handle.
func (ah *AH) Num() uint32 { return ah.num }

// PD returns the handle's domain.
func (ah *AH) PD() *PD { return ah.pd }

// Attr returns the handle's address vector.
func (ah *AH) Attr() verbs.AHAttr { return ah.attr }

// Destroy frees the handle.
func (ah *AH) Destroy() error {
	if ah.Destroyed != nil {
		ah.Destroyed()
	}
	ah.pd.users--
	delete(ah.pd.ctx.ahs, ah.num)
	ah.pd.ctx.registry.ahs.Remove(ah.num)
	return nil
}
