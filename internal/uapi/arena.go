package uapi

import "gsiw/internal/arena"

// Arena backs a uverbs descriptor.
type Arena = arena.Arena

// Region is a part of an Arena.
type Region = arena.Region

// NewArena returns an empty arena.
func NewArena(name string) (*Arena, error) { return arena.New(name) }
